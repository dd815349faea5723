"""Open question: how long does a job with some GiB pinned take to let go, and what shows meanwhile?

With forked workers, the memory must stay without the shim and return with it.
"""

from __future__ import annotations

import signal
from functools import partial
from typing import Any, Callable, Iterator

from host_memory import available_bytes
from jobs import JobError
from machine import GIB, LONGEST_RELEASE, Machine, Need, Unsupported, program
from results import Result, answer, memory_fate, mib, verdict
from timeline import watch_the_end
from trainers import SIZE

MOST = 8 * GIB


def safe_size(available: int) -> int:
    """Pinned memory cannot be swapped or reclaimed, so three quarters are left to the others."""
    size = min(MOST, available // 4 // GIB * GIB)
    if size == 0:
        raise Unsupported(f"only {mib(available)} of the host's memory is free")
    return size


def end_job(
    machine: Machine, size: int, workers: int, number: int, shim: bool, memory_wait: float
) -> dict[str, Any]:
    job = machine.start(program("pins", SIZE, size, workers), shim, CUDACLEAN_ORPHANS="report")
    if error := job.report():
        fault = JobError if shim else Unsupported
        raise fault(f"pinning {mib(size)} gave error {error}")
    host_before = available_bytes()
    seen = watch_the_end(machine, job.pid, partial(job.send, number), LONGEST_RELEASE, memory_wait)
    if seen["seconds_to_exit"] is None:
        raise JobError(f"the job had not ended after {LONGEST_RELEASE} s: {seen['proc'][-1]}")
    seen.update(status=job.wait(), workers=len(job.living()))
    seen.update(host_bytes_back=available_bytes() - host_before)
    machine.clear(LONGEST_RELEASE)
    return seen


def alone(machine: Machine, name: str) -> Result:
    machine.require(Need.MEMORY)
    size = safe_size(available_bytes())
    seen = end_job(machine, size, 0, signal.SIGKILL, False, LONGEST_RELEASE)
    detail = (
        f"{mib(size)} pinned; ended in {seen['seconds_to_exit'] * 1e3:.0f} ms; "
        f"{memory_fate(seen['seconds_to_memory'])}"
    )
    return answer(name, detail, pinned_bytes=size, **seen)


def with_workers(machine: Machine, number: signal.Signals, name: str) -> Result:
    machine.require(Need.MEMORY, Need.DEVICE_FILES)
    size = safe_size(available_bytes())
    without = end_job(machine, size, 2, number, False, machine.stay_seconds())
    under = end_job(machine, size, 2, number, True, LONGEST_RELEASE)
    plain, ours = without["seconds_to_memory"], under["seconds_to_memory"]
    detail = f"{mib(size)} pinned; without: {memory_fate(plain)}; with: {memory_fate(ours)}"
    as_meant = all((one["status"], one["workers"]) == (-number, 2) for one in (without, under))
    if not as_meant:
        detail += "; the status was wrong or a worker died"
    passed = plain is None and ours is not None and as_meant
    return verdict(name, passed, detail, pinned_bytes=size, without=without, under=under)


def cases(machine: Machine) -> Iterator[Callable[[], Result]]:
    yield partial(alone, machine, "SIGKILL alone")
    for number in (signal.SIGKILL, signal.SIGTERM):
        yield partial(with_workers, machine, number, f"{number.name} with workers")
