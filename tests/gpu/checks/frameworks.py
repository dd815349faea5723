"""CuPy and JAX compute under the shim, and their memory is in the ledger."""

from __future__ import annotations

import importlib.util
from functools import partial
from typing import Callable, Iterator

from machine import MIB, Machine, program
from results import Result, mib, not_run, verdict

SIZE = 256 * MIB


def check(machine: Machine, module: str) -> Result:
    if machine.simulated:
        return not_run(module, "the simulator runs no kernels")
    if importlib.util.find_spec(module.partition(".")[0]) is None:
        return not_run(module, "not installed")
    argv = program("array_library", module, SIZE // 4)
    job = machine.start(argv, XLA_PYTHON_CLIENT_PREALLOCATE="false")
    largest = job.report()
    live, taken = machine.ledger(job)["live_bytes"], machine.taken()
    job.proceed()
    status = job.wait()
    passed = largest == 1 and SIZE <= live <= taken + machine.slack and status == 0
    return verdict(module, passed, f"ledger {mib(live)}, NVML {mib(taken)}, status {status}")


def cases(machine: Machine) -> Iterator[Callable[[], Result]]:
    for module in ("cupy", "jax.numpy"):
        yield partial(check, machine, module)
