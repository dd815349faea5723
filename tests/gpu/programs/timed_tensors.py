"""For each line given, reports the seconds that one tensor's life takes, 30 Python frames deep.

After the line "recorded", PyTorch's own recorder is on.
"""

import sys
import time

import torch

TENSORS = 4000
device = torch.empty(1, device="cuda").device


def life(depth: int = 28) -> float:
    if depth > 1:
        return life(depth - 1)
    started = time.perf_counter()
    for _ in range(TENSORS):
        torch.empty(16, device=device)
    return (time.perf_counter() - started) / TENSORS


def recorded() -> float:
    torch.cuda.memory._record_memory_history("state", context="state", stacks="python")
    seconds = life()
    torch.cuda.memory._record_memory_history(None)
    return seconds


def plain() -> float:
    return life()


if __name__ == "__main__":
    for line in sys.stdin:
        print(recorded() if line.strip() == "recorded" else plain(), flush=True)
