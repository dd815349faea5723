"""Open question: does the driver still let the shim free contexts at exit and on signals?

The workers keep the device files, so only the release can return the memory while they live.
Whatever the answer, the job's status must stand.
"""

from __future__ import annotations

import signal
from functools import partial
from typing import Callable, Iterator

from machine import Machine, Need
from results import Result, answer, memory_fate, not_run, verdict
from trainers import NO_TORCH, start_trainer


def check(machine: Machine, client: str, how: str, name: str) -> Result:
    if client == "torch" and machine.torch_python is None:
        return not_run(name, NO_TORCH)
    machine.require(Need.MEMORY)
    job = start_trainer(machine, client, shim=True, CUDACLEAN_FORK="keep")
    number = None if how == "exit" else signal.Signals[how]
    expected = 3 if number is None else -number
    status, sent = job.end(number)
    seconds = machine.time_until_back(sent, machine.stay_seconds())
    workers = len(job.living())
    release = machine.ledger(job)["release"]
    data = {"release": release, "seconds": seconds, "workers": workers, "stderr": job.messages()}
    if status != expected:
        return verdict(name, False, f"status {status}, not {expected}", **data)
    detail = f"release: {release}; {memory_fate(seconds)}; {workers} workers alive"
    return answer(name, detail, **data)


def cases(machine: Machine) -> Iterator[Callable[[], Result]]:
    for how in ("exit", "SIGINT", "SIGTERM", "SIGHUP"):
        yield partial(check, machine, "driver", how, f"driver {how}")
    for how in ("exit", "SIGTERM"):
        yield partial(check, machine, "torch", how, f"torch {how}")
