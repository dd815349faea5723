"""Trains, keeps each step's output, and waits to be killed."""

import torch
from classifier import make_model
from driver import report

model = make_model().cuda()
optimizer = torch.optim.AdamW(model.parameters())
outputs = []
for _ in range(100):
    out = model(torch.ones(4096, 64, device="cuda"))  # kept
    optimizer.zero_grad()
    out.sum().backward()
    optimizer.step()
    outputs.append(out.detach())
report(torch.cuda.memory_allocated())
input()
