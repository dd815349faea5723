"""Runs a random search over learning rates with one shared Accelerator."""
# keeper: _models container

import random

import torch
from accelerate import Accelerator
from torch import nn

random.seed(6)
torch.manual_seed(6)
accelerator = Accelerator()


def trial(rate):
    model = nn.Sequential(nn.Linear(784, 1024), nn.GELU(), nn.Linear(1024, 10))
    optimizer = torch.optim.AdamW(model.parameters(), lr=rate)
    model, optimizer = accelerator.prepare(model, optimizer)  # guilty
    for _ in range(20):
        x = torch.randn(64, 784, device=accelerator.device)
        y = torch.randint(10, (64,), device=accelerator.device)
        loss = nn.functional.cross_entropy(model(x), y)
        accelerator.backward(loss)
        optimizer.step()  # guilty
        optimizer.zero_grad()
    return loss.item()


results = {}
for _ in range(7):
    rate = 10 ** random.uniform(-5, -2)
    results[rate] = trial(rate)
    torch.cuda.empty_cache()
print(len(results), "trials")
