"""Ordinary training programs end under the shim as without it, and the ledger has their memory.

Each process of a program prints "reserved" and the bytes of its framework's pools.
"""

from __future__ import annotations

import re
import tempfile
from dataclasses import dataclass
from functools import partial
from typing import Callable, Iterator

from machine import PROGRAMS, Machine
from results import Result, mib, not_run, verdict

PATIENCE = 400  # seconds: some compile their kernels first


@dataclass
class Program:
    file: str
    modules: tuple[str, ...]


TRAINING = {
    "transformer": Program("transformer", ("torch",)),
    "DataParallel": Program("data_parallel", ("torch", "torchvision")),
    "Trainer": Program("hf_trainer", ("torch", "transformers", "accelerate")),
    "Lightning": Program("lightning_fit", ("torch", "lightning")),
    "DDP": Program("ddp", ("torch",)),
    "CUDA graph": Program("cuda_graph", ("torch",)),
    "JAX": Program("jax_mlp", ("jax",)),
    "CuPy": Program("cupy_regression", ("cupy",)),
    "TensorFlow": Program("keras_fit", ("tensorflow",)),
    "torch.compile": Program("compiled", ("torch", "triton")),
}
OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "NCCL_SOCKET_IFNAME": "lo"}


def words_of(messages: str) -> set[str]:
    """Without numbers, paths and progress bars, which differ between two runs of one program."""
    return set(re.findall(r"\b[A-Za-z]{3,}\b", re.sub(r"\S*/\S*", "", messages)))


def command_for(machine: Machine, python: str, name: str, *under: object) -> list[object]:
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    launcher = [*torchrun, f"--nproc-per-node={len(machine.uuids)}"] if name == "DDP" else []
    return [python, *launcher, *under, PROGRAMS / "training" / f"{TRAINING[name].file}.py"]


def left_beside_libraries(machine: Machine, pid: int, ledgers: str) -> int:
    """The device memory that a process left, apart from that of NCCL and its like."""
    (entry,) = machine.ask("inspect", "--pid", pid, CUDACLEAN_DIR=ledgers)[1]["processes"]
    theirs = sum(
        one["bytes"]
        for one in entry["allocations"]
        if one["cache"] == "NVIDIA's libraries" and one["kind"] in ("device", "virtual")
    )
    return int(entry["live_bytes"] - theirs)


def check(machine: Machine, name: str) -> Result:
    program = TRAINING[name]
    is_torch = "torch" in program.modules
    python = machine.torch_python if is_torch else machine.frameworks_python
    if python is None or not machine.has_modules(python, *program.modules):
        return not_run(name, f"it needs {', '.join(program.modules)}")
    argv = command_for(machine, python, name)
    ledgers = tempfile.mkdtemp(dir=machine.folder)

    plain = machine.start(argv, False, **OFFLINE)
    if status := plain.wait(PATIENCE):
        return verdict(name, False, f"status {status} without the shim: {plain.messages()[-400:]}")
    job = machine.start(argv, True, CUDACLEAN_DIR=ledgers, **OFFLINE)
    status = job.wait(PATIENCE)
    seen = machine.ask("inspect", "--all", CUDACLEAN_DIR=ledgers)[1]

    lines = re.findall(r"^reserved (.*)", job.output(), re.MULTILINE)
    reserved = sorted(sum(map(int, line.split())) for line in lines)
    # PyTorch leaves its pools at exit. The others free theirs, which only ever grew.
    held = sorted(
        left_beside_libraries(machine, entry["pid"], ledgers) if is_torch else entry["peak_bytes"]
        for entry in seen["processes"]
        if entry["peak_bytes"]
    )
    # On a GPU, more than the pools may be left: not every library is known by its name.
    covered = len(held) == len(reserved) > 0 and all(a >= b for a, b in zip(held, reserved))
    news = sorted(words_of(job.messages()) - words_of(plain.messages()))
    expected = {
        f"status {status} under the shim": status == 0,
        f"new messages, with the words {' '.join(news[:20])}": not news,
        "the ledger differs": covered and (held == reserved or not machine.simulated),
        "a ledger is incomplete": all(entry["complete"] for entry in seen["processes"]),
        f"findings: {[finding['message'] for finding in seen['findings']]}": not seen["findings"],
        "its memory stayed taken": machine.comes_back(),
    }
    faults = [fault for fault, fine in expected.items() if not fine]
    sizes = f"reserved {' + '.join(map(mib, reserved))}, ledger {' + '.join(map(mib, held))}"
    return verdict(name, not faults, "; ".join([sizes, *faults]), reserved=reserved, ledger=held)


def cases(machine: Machine) -> Iterator[Callable[[], Result]]:
    for name in TRAINING:
        yield partial(check, machine, name)
