"""The two jobs with forked workers that the checks end in various ways."""

from __future__ import annotations

from jobs import Job, JobError
from machine import MIB, Machine, program

SIZE = 512 * MIB
NO_TORCH = "set CUDACLEAN_TEST_TORCH_PYTHON"


def start_trainer(machine: Machine, client: str, shim: bool, **settings: str) -> Job:
    """Starts the "driver" or the "torch" job, and returns once it has its memory and workers."""
    if client == "torch":
        assert machine.torch_python is not None
        device = "cpu" if machine.simulated else "cuda"
        argv = program("torch_trainer", SIZE, device, python=machine.torch_python)
    else:
        argv = program("holder", SIZE)
    # Workers must live on: were they ended, the memory would return for that reason.
    job = machine.start(argv, shim, client == "torch", CUDACLEAN_ORPHANS="report", **settings)
    job.report()
    if machine.taken() < SIZE - machine.slack:
        raise JobError("NVML does not show the job's memory; is something else using the GPU?")
    return job
