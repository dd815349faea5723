"""What a forked child can do without the shim, it can do with it."""

from __future__ import annotations

from functools import partial
from typing import Callable, Iterator

from machine import Machine, program
from results import Result, verdict


def check(machine: Machine, name: str) -> Result:
    without = machine.start(program("child_reads"), shim=False).report()
    under = machine.start(program("child_reads")).report()
    lost = [what for what in without if without[what] and not under[what]]
    works = ", ".join(what for what in without if without[what]) or "neither"
    detail = f"works without the shim: {works}; lost with it: {', '.join(lost) or 'nothing'}"
    return verdict(name, not lost, detail, without=without, under=under)


def cases(machine: Machine) -> Iterator[Callable[[], Result]]:
    yield partial(check, machine, "pinned memory and NVML")
