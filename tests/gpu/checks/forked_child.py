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


def leaves(machine: Machine, name: str) -> Result:
    runs = [machine.start(program("child_exits"), shim).report() for shim in (False, True)]
    detail = "; ".join(
        f"{label}: status {run['status']} after {run['seconds'] * 1e3:.0f} ms, "
        f"and the parent's context {'works' if run['parent_works'] else 'is broken'}"
        for label, run in zip(("without", "with"), runs)
    )
    without, under = runs
    passed = under["status"] in (7, without["status"])
    passed = passed and under["parent_works"] >= without["parent_works"]
    return verdict(name, passed, detail, without=without, under=under)


def cases(machine: Machine) -> Iterator[Callable[[], Result]]:
    yield partial(check, machine, "pinned memory and NVML")
    yield partial(leaves, machine, "leaves by exit()")
