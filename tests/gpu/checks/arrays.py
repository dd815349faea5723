"""CuPy and JAX compute rightly under the shim, and the ledger lies between their array and NVML."""

from __future__ import annotations

from functools import partial
from typing import Callable, Iterator

from machine import MIB, Machine, Need, program
from results import Result, mib, not_run, verdict

SIZE = 256 * MIB


def check(machine: Machine, module: str) -> Result:
    python = machine.frameworks_python
    if python is None or not machine.has_modules(python, module.partition(".")[0]):
        return not_run(module, "not installed")
    machine.require(Need.MEMORY)
    argv = program("array_library", module, SIZE // 4, python=python)
    job = machine.start(argv, XLA_PYTHON_CLIENT_PREALLOCATE="false")
    largest = job.report()
    live, taken = machine.ledger(job)["live_bytes"], machine.taken()
    job.proceed()
    status = job.wait()
    computed = largest == 1 or machine.simulated  # the simulator runs no kernels
    passed = computed and SIZE <= live <= taken + machine.slack and status == 0
    return verdict(module, passed, f"ledger {mib(live)}, NVML {mib(taken)}, status {status}")


def cases(machine: Machine) -> Iterator[Callable[[], Result]]:
    for module in ("cupy", "jax.numpy"):
        yield partial(check, machine, module)
