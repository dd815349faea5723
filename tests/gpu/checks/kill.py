"""A signal ends a job whose forked workers live on: the memory stays, but not under the shim."""

from __future__ import annotations

import signal
from functools import partial
from typing import Callable, Iterator

from machine import Machine, Need
from results import Result, memory_fate, not_run, verdict
from trainers import NO_TORCH, SIZE, start_trainer


def end_job(
    machine: Machine, client: str, number: signal.Signals, large: bool, shim: bool
) -> tuple[float | None, bool]:
    """The time until the memory was back, and whether the job ended as it was meant to."""
    size = machine.free() * 6 // 10 if large else SIZE
    job = start_trainer(machine, client, shim, size)
    status, sent = job.end(number)
    seconds = machine.time_until_back(sent, None if shim else machine.stay_seconds())
    as_meant = status == -number and len(job.living()) == 2
    machine.clear()
    return seconds, as_meant


def check(machine: Machine, client: str, number: signal.Signals, large: bool, name: str) -> Result:
    if client == "torch" and machine.torch_python is None:
        return not_run(name, NO_TORCH)
    machine.require(Need.MEMORY, Need.DEVICE_FILES)
    without, plain_end = end_job(machine, client, number, large, shim=False)
    under, shim_end = end_job(machine, client, number, large, shim=True)
    detail = f"without: {memory_fate(without)}; with: {memory_fate(under)}"
    if not (plain_end and shim_end):
        detail += "; the status was wrong or a worker died"
    passed = without is None and under is not None and plain_end and shim_end
    return verdict(name, passed, detail, seconds_without=without, seconds_with=under)


def cases(machine: Machine) -> Iterator[Callable[[], Result]]:
    for number in (signal.SIGKILL, signal.SIGTERM):
        yield partial(check, machine, "driver", number, False, f"driver {number.name}")
        yield partial(check, machine, "driver", number, True, f"driver {number.name} 60%")
    yield partial(check, machine, "driver", signal.SIGINT, False, "driver SIGINT")
    yield partial(check, machine, "torch", signal.SIGKILL, False, "torch SIGKILL")
