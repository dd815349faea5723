"""CUDACLEAN_LIMIT refuses each kind of memory. Open question: does the runtime show it?"""

from __future__ import annotations

from functools import partial
from typing import Callable, Iterator

from machine import GIB, MIB, Machine, Need, program
from results import Result, answer, mib, not_run, verdict
from trainers import NO_TORCH

LIMIT = 256 * MIB
OUT_OF_MEMORY = 2


def refused(machine: Machine, kind: str) -> Result:
    """The request would fit the GPU, so that only the limit can refuse it."""
    # More managed memory than is free can hang a GPU. The margin is for the job's context.
    if (free := machine.free()) < 2 * LIMIT + GIB:
        return not_run(kind, f"only {mib(free)} is free")
    job = machine.start(program("too_much", kind, 2 * LIMIT), CUDACLEAN_LIMIT=str(LIMIT))
    code = job.report()
    live = machine.ledger(job)["live_bytes"]
    detail = f"the program gets code {code}"
    if machine.has(Need.MEMORY):
        detail += f", and takes {mib(machine.taken())} with its context"
    return verdict(kind, code == OUT_OF_MEMORY and live == 0, detail, code=code)


def properties(machine: Machine, name: str) -> Result:
    if machine.torch_python is None:
        return not_run(name, NO_TORCH)
    argv = program("torch_total", python=machine.torch_python)
    total, by_info = machine.start(argv, CUDACLEAN_LIMIT=str(LIMIT)).report()
    detail = (
        f"under a limit of {mib(LIMIT)}, cudaGetDeviceProperties shows {mib(total)} "
        f"and cudaMemGetInfo {mib(by_info)}"
    )
    return answer(name, detail, shows_limit=total == LIMIT, info_shows_limit=by_info == LIMIT)


def cases(machine: Machine) -> Iterator[Callable[[], Result]]:
    for kind in ("device", "managed", "stream-ordered", "virtual"):
        yield partial(refused, machine, kind)
    yield partial(properties, machine, "device properties")
