"""The two things that CUDACLEAN_LIMIT assumes of the real driver and runtime."""

from __future__ import annotations

from functools import partial
from typing import Callable, Iterator

from machine import MIB, Machine, program
from results import Result, answer, mib, not_run, verdict
from trainers import NO_TORCH

LIMIT = 256 * MIB
OUT_OF_MEMORY = 2


def enlarged(machine: Machine, kind: str) -> Result:
    """The driver may refuse or grant the enlarged request; the program must see out-of-memory."""
    argv = program("too_much", kind, 2 * LIMIT)
    plain = machine.start([*argv, "enlarged"], shim=False).report()
    machine.clear()
    job = machine.start(argv, CUDACLEAN_LIMIT=str(LIMIT))
    limited = job.report()
    live = machine.ledger(job)["live_bytes"]
    detail = (
        f"the driver answers an enlarged request with code {plain['code']} in "
        f"{plain['seconds'] * 1e3:.1f} ms; under the limit the program gets {limited['code']}, "
        f"and the process takes {mib(machine.taken())} with its context"
    )
    passed = limited["code"] == OUT_OF_MEMORY and live == 0
    return verdict(kind, passed, detail, driver=plain, limited=limited)


def properties(machine: Machine, name: str) -> Result:
    if machine.torch_python is None:
        return not_run(name, NO_TORCH)
    argv = program("torch_total", python=machine.torch_python)
    total, by_info = machine.start(argv, torch=True, CUDACLEAN_LIMIT=str(LIMIT)).report()
    detail = (
        f"under a limit of {mib(LIMIT)}, cudaGetDeviceProperties shows {mib(total)} "
        f"and cudaMemGetInfo {mib(by_info)}"
    )
    return answer(name, detail, shows_limit=total == LIMIT, info_shows_limit=by_info == LIMIT)


def cases(machine: Machine) -> Iterator[Callable[[], Result]]:
    for kind in ("device", "managed", "stream-ordered", "virtual"):
        yield partial(enlarged, machine, kind)
    yield partial(properties, machine, "device properties")
