"""torch_memory.py DEVICE: trains, grows and shrinks, reporting PyTorch's own counts each time."""

import itertools
import sys

import torch
from driver import report
from training import train


def pause(**more: object) -> None:
    torch.cuda.synchronize()
    counts = {"reserved": torch.cuda.memory_reserved(), "allocated": torch.cuda.memory_allocated()}
    report({**counts, **more})
    input()


steps = train(sys.argv[1], workers=0)
losses = list(itertools.islice(steps, 40))
torch.cuda.empty_cache()
pause(first_loss=losses[0], last_loss=losses[-1])
tensors = [torch.empty(size << 20, dtype=torch.uint8, device="cuda") for size in (40, 200, 400)]
pause()
del tensors
torch.cuda.synchronize()
torch.cuda.empty_cache()
pause()
