"""Trains, grows and shrinks, reporting PyTorch's own counts each time."""

import itertools

import torch
from classifier import train
from driver import report


def pause(**more: object) -> None:
    torch.cuda.synchronize()
    counts = {"reserved": torch.cuda.memory_reserved(), "allocated": torch.cuda.memory_allocated()}
    report({**counts, **more})
    input()


steps = train(workers=0)
losses = list(itertools.islice(steps, 40))
torch.cuda.empty_cache()
pause(first_loss=losses[0], last_loss=losses[-1])
tensors = [torch.empty(size << 20, dtype=torch.uint8, device="cuda") for size in (40, 200, 400)]
pause()
del tensors
torch.cuda.synchronize()
torch.cuda.empty_cache()
pause()
