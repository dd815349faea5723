"""The jobs with workers that the checks end in various ways."""

from __future__ import annotations

import signal
from typing import Sequence

from jobs import Job, JobError
from machine import MIB, Machine, Need, program

SIZE = 512 * MIB
NO_TORCH = "there is no PyTorch for CUDA; CUDACLEAN_TEST_TORCH_PYTHON can name its interpreter"


def start_trainer(
    machine: Machine, client: str, shim: bool, size: int = SIZE, **settings: str
) -> Job:
    """Starts the "driver" or the "torch" job, and returns once it has its memory and workers."""
    if client == "torch":
        assert machine.torch_python is not None
        argv = program("torch_trainer", size, python=machine.torch_python)
    else:
        argv = program("holder", size, 2)
    # Workers must live on: were they ended, the memory would return for that reason.
    job = machine.start(argv, shim, CUDACLEAN_ORPHANS="report", **settings)
    return _once_ready(machine, job)


def start_ranks(machine: Machine, how: str, shim: bool, under: Sequence[object] = ()) -> Job:
    """Starts a launcher, and returns once its two ranks have their memory."""
    return _once_ready(machine, machine.start([*under, *program("launcher", SIZE // 2, how)], shim))


def abandon_workers(job: Job) -> list[int]:
    """Kills a trainer, and returns the workers that it leaves."""
    job.end(signal.SIGKILL)
    workers = job.living()
    if not workers:
        raise JobError("the workers did not outlive their trainer")
    return workers


def _once_ready(machine: Machine, job: Job) -> Job:
    job.report()
    if machine.has(Need.MEMORY) and machine.taken() < SIZE - machine.slack:
        raise JobError("NVML does not show the job's memory; is something else using the GPU?")
    return job
