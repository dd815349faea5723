"""Runs a program, and now and then compares the shim's tensors with PyTorch's own records.

Usage: same_tensors.py CUDACLEAN PROGRAM. The comparison comes after some optimizer steps, and
wherever the program calls compare(). Each process prints "same", the tensors compared, and faults.
"""

from __future__ import annotations

import ctypes
import itertools
import json
import os
import runpy
import subprocess
import sys
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

_, cudaclean, path = sys.argv
faults: list[str] = []
compared = 0
steps = itertools.count(1)
# The stream-ordered allocator has no snapshot, and no count while a graph is captured.
has_snapshot = "cudaMallocAsync" not in os.environ.get("PYTORCH_CUDA_ALLOC_CONF", "")


def live_tensors() -> dict[int, tuple[int, int]]:
    """Bytes and site, by address."""
    table = (ctypes.c_uint64 * 4 * 100_000)()
    since = ctypes.CDLL(None).cudaclean_tensors_since
    count = since(ctypes.c_uint64(0), table, ctypes.c_size_t(len(table)))
    return {address: (size, site) for address, size, _, site in table[:count]}


def compare_lines(sites: dict[int, Any]) -> None:
    ours = live_tensors()
    for segment in torch.cuda.memory._snapshot()["segments"]:
        address = segment["address"]
        for block in segment["blocks"]:
            if block["state"] == "active_allocated":
                size, site = ours.pop(address, (0, 0))
                stack = sites[site]["stack"] if site else []
                lines = [(frame["file"], frame["line"]) for frame in stack]
                theirs = [(frame["filename"], frame["line"]) for frame in block["frames"]]
                # Where PyTorch's frames end on the autograd thread, ours go on with the caller's.
                rest = [frame["function"] for frame in stack[len(theirs) :]]
                if size != block["size"] or lines[: len(theirs)] != theirs or not lines:
                    faults.append(
                        f"{size} bytes at {lines[:2]}, not {block['size']} at {theirs[:2]}"
                    )
                elif rest and not {"backward", "grad"} & set(rest[:3]):
                    faults.append(f"{theirs[:2]} is charged to {rest[:3]}")
            address += block["size"]
    if ours:
        faults.append(f"{len(ours)} tensors that PyTorch does not have")


def compare() -> None:
    global compared
    argv = [cudaclean, "inspect", "--json", "--ledgers-only", "--pid", str(os.getpid())]
    tensors = json.loads(subprocess.check_output(argv))["processes"][0]["tensors"]
    for name, count in (
        ("live", torch.cuda.memory_allocated),
        ("reserved", torch.cuda.memory_reserved),
    ):
        ours = [gpu[f"{name}_bytes"] for gpu in tensors["gpus"]]
        if ours != (theirs := [count(gpu) for gpu in range(len(ours))]):
            faults.append(f"{name} bytes {ours}, not {theirs}")
    if sum(site["live_bytes"] for site in tensors["sites"]) != tensors["live_bytes"]:
        faults.append("the sites do not add up")
    if has_snapshot:
        compare_lines({site["id"]: site for site in tensors["sites"]})
    compared += tensors["live_count"]


def after_step(*_: object) -> None:
    if next(steps) in (1, 2, 8) and not torch.cuda.is_current_stream_capturing():
        compare()


if has_snapshot:
    torch.cuda.memory._record_memory_history("state", context="state", stacks="python")
register_optimizer_step_post_hook(after_step)
sys.argv = [path]
runpy.run_path(path, {"compare": compare}, "__main__")
print(
    f"same {json.dumps([compared, faults[:3]])}\n", end=""
)  # one write, as ranks share the output
