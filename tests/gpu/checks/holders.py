"""The inspector finds a job's holders, and calls them abandoned only once the trainer is dead."""

from __future__ import annotations

from functools import partial
from typing import Callable, Iterator

from jobs import Job
from machine import Machine, Need
from results import Result, verdict
from trainers import abandon_workers, start_trainer


def verdicts(machine: Machine, job: Job) -> list[str]:
    ours = job.living()
    return [h["verdict"] for h in machine.ask("inspect")[1]["holders"] if h["pid"] in ours]


def check(machine: Machine, shim: bool, name: str) -> Result:
    machine.require(Need.DEVICE_FILES)
    if not shim:
        machine.require(Need.MEMORY, Need.FORKS)
    job = start_trainer(machine, "driver", shim, CUDACLEAN_FORK="keep")
    before = verdicts(machine, job)
    abandon_workers(job)
    after = verdicts(machine, job)
    passed = before == ["in-use"] * 3 and after == ["abandoned"] * 2
    return verdict(name, passed, f"before the kill: {', '.join(before)}; after: {', '.join(after)}")


def cases(machine: Machine) -> Iterator[Callable[[], Result]]:
    yield partial(check, machine, False, "without a ledger")
    yield partial(check, machine, True, "with a ledger")
