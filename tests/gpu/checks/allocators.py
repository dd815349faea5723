"""The ledger follows PyTorch's own count and NVML, under each of PyTorch's allocators.

Changes are compared, not totals: contexts, modules and cuBLAS take memory of their own.
"""

from __future__ import annotations

from functools import partial
from typing import Callable, Iterator

from machine import Machine, Need, program
from results import Result, mib, not_run, verdict
from trainers import NO_TORCH

# The setting, and the count of PyTorch's that the ledger should follow. What a stream-ordered pool
# keeps in reserve is the driver's, and not the program's.
ALLOCATORS = {
    "native": ("backend:native", "reserved"),
    "expandable_segments": ("expandable_segments:True", "reserved"),
    "cudaMallocAsync": ("backend:cudaMallocAsync", "allocated"),
}


def check(machine: Machine, name: str) -> Result:
    if machine.torch_python is None:
        return not_run(name, NO_TORCH)
    machine.require(Need.MEMORY)
    setting, count = ALLOCATORS[name]
    argv = program("torch_memory", python=machine.torch_python)
    job = machine.start(argv, PYTORCH_CUDA_ALLOC_CONF=setting)
    stages = []
    for _ in range(3):
        stage = job.report()
        stage.update(ledger=machine.ledger(job)["live_bytes"], nvml=machine.used())
        stages.append(stage)
        job.proceed()
    trained, grown, shrunk = stages
    growth = {key: grown[key] - trained[key] for key in ("ledger", "nvml", "reserved", count)}
    expected = {
        "the loss did not fall": machine.simulated or trained["last_loss"] < trained["first_loss"],
        "the ledger's growth differs": growth["ledger"] == growth[count] > 0,
        "NVML's growth differs": abs(growth["nvml"] - growth["reserved"]) <= machine.slack,
        "frees differ": grown["ledger"] - shrunk["ledger"] == grown[count] - shrunk[count],
        "the job failed": job.wait() == 0,
        "the shim printed a message": "cudaclean:" not in job.messages(),
    }
    faults = [fault for fault, fine in expected.items() if not fine]
    figures = ", ".join(f"{key} +{mib(size)}" for key, size in growth.items())
    return verdict(name, not faults, "; ".join([figures, *faults]), stages=stages)


def cases(machine: Machine) -> Iterator[Callable[[], Result]]:
    for name in ALLOCATORS:
        yield partial(check, machine, name)
