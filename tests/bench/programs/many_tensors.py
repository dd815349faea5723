"""Keeps that many tensors, and prints the seconds and the bytes of host memory that it took."""

import gc
import os
import sys
import time
from pathlib import Path

import torch


def resident():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


gc.disable()
device = torch.empty(1, device="cuda").device
before, started = resident(), time.perf_counter()
kept = [torch.empty(1, device=device) for _ in range(int(sys.argv[1]))]
print(time.perf_counter() - started, resident() - before, flush=True)
os._exit(0)
