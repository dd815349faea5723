"""Finds what a machine shows of its jobs, so that a case which needs more is not run."""

from __future__ import annotations

import os
import signal
from pathlib import Path
from typing import Any

from machine import LONGEST_RELEASE, MIB, Machine, Need, program
from nvml import NvmlError
from recording import descriptors

SIZE = 256 * MIB
HAS_CUDA_BUILD = """
import importlib.util, os
folder = os.path.dirname(importlib.util.find_spec("torch").origin)
exit(not os.path.exists(f"{folder}/lib/libtorch_cuda.so"))
"""


def what_the_kernel_lacks() -> dict[Need, str]:
    lacks = {}
    # gVisor gives 0 for the address of a process's stack, as for its flags and exit code.
    if Path("/proc/self/stat").read_text().rpartition(") ")[2].split()[25] == "0":
        lacks[Need.FORKS] = "/proc does not tell which processes are forks, as under gVisor"
    return lacks


def how_nvml_lists(machine: Machine, pid: int) -> str:
    try:
        listed = machine.nvml.processes(machine.uuid)
    except NvmlError as error:
        return f"not at all: {error}"
    if pid not in listed:
        return "not by its PID here"
    return "without its memory" if listed[pid] is None else "with its memory"


def watch_a_job(machine: Machine) -> str:
    """Starts a job with no shim and no workers, and kills it. Returns how NVML listed it."""
    job = machine.start(program("holder", SIZE, 0), shim=False)
    job.report()
    listed = how_nvml_lists(machine, job.pid)
    files = [os.path.basename(one["file"]) for one in descriptors(Path("/proc", str(job.pid)))]
    if "nvidiactl" not in files:
        machine.lacks[Need.DEVICE_FILES] = "/proc shows no nvidiactl among a job's open files"
    if machine.has(Need.MEMORY) and machine.taken() < SIZE - machine.slack:
        machine.lacks[Need.MEMORY] = "NVML's used memory does not rise with a job's"
    _, sent = job.end(signal.SIGKILL)
    if machine.has(Need.MEMORY):
        machine.usual_release = machine.time_until_back(sent, LONGEST_RELEASE)
        if machine.usual_release is None:
            machine.lacks[Need.MEMORY] = "NVML's used memory did not fall after a lone job's death"
    return listed


def survey(machine: Machine) -> dict[str, Any]:
    """Fills in what the machine lacks, and returns all that was found, for the results."""
    machine.lacks.update(what_the_kernel_lacks())
    python = machine.torch_python
    if python and machine.start([python, "-c", HAS_CUDA_BUILD], shim=False).wait() != 0:
        machine.torch_python = None
    listed = watch_a_job(machine)
    machine.clear()
    return {
        "lacks": {need.value: reason for need, reason in machine.lacks.items()},
        "nvml_lists_a_job": listed,
        "release_seconds": machine.usual_release,
        "pytorch": machine.torch_python,
        "gpus": len(machine.uuids),
    }
