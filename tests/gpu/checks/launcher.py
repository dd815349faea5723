"""A killed launcher's ranks end under the shim alone, unless they were detached on purpose."""

from __future__ import annotations

import signal
from functools import partial
from typing import Callable, Iterator

from machine import Machine, Need
from results import Result, memory_fate, verdict
from trainers import start_ranks


def spawned(machine: Machine, name: str) -> Result:
    machine.require(Need.MEMORY)
    start_ranks(machine, "spawn", shim=False).send(signal.SIGKILL)
    stayed = machine.stays()
    machine.clear()
    _, sent = start_ranks(machine, "spawn", shim=True).end(signal.SIGKILL)
    seconds = machine.time_until_back(sent)
    detail = f"without: memory {'stayed taken' if stayed else 'came back'}"
    passed = stayed and seconds is not None
    return verdict(name, passed, f"{detail}; with: {memory_fate(seconds)}", seconds=seconds)


def detached(machine: Machine, name: str) -> Result:
    machine.require(Need.MEMORY)
    job = start_ranks(machine, "detached", shim=True)
    job.end(signal.SIGKILL)
    stayed, ranks = machine.stays(), len(job.living())
    return verdict(name, stayed and ranks == 2, f"{ranks} of 2 ranks live on")


def cases(machine: Machine) -> Iterator[Callable[[], Result]]:
    yield partial(spawned, machine, "spawned ranks")
    yield partial(detached, machine, "detached ranks")
