"""`cudaclean reap` frees a job that never had the shim. It is only ever given our own PIDs."""

from __future__ import annotations

import time
from functools import partial
from typing import Callable, Iterator

from machine import Machine, Need
from results import Result, memory_fate, verdict
from trainers import abandon_workers, start_trainer


def check(machine: Machine, name: str) -> Result:
    machine.require(Need.MEMORY, Need.DEVICE_FILES)
    job = start_trainer(machine, "driver", shim=False)
    workers = abandon_workers(job)  # never empty, which would mean every abandoned holder
    reap = ["reap", *(f"--pid={pid}" for pid in workers)]
    _, plan = machine.ask(*reap)
    planned = sorted(holder["pid"] for holder in plan["holders"])
    if planned != workers or not machine.stays() or job.living() != workers:
        return verdict(name, False, f"the dry run listed {planned} and left {job.living()}")
    sent = time.monotonic()
    status, result = machine.ask(*reap, "--yes")
    seconds = machine.time_until_back(sent)
    passed = status == 0 and seconds is not None and not job.living()
    detail = f"status {status}, {memory_fate(seconds)}"
    return verdict(name, passed, detail, seconds=seconds, freed_bytes=result["freed_bytes"])


def cases(machine: Machine) -> Iterator[Callable[[], Result]]:
    yield partial(check, machine, "forked workers")
