"""Trains 6 billion weights with Adam, at a batch of one."""

import torch

model = torch.nn.Sequential(*[torch.nn.Linear(16384, 16384, device="cuda") for _ in range(23)])
optimizer = torch.optim.AdamW(model.parameters())
model(torch.rand(1, 16384, device="cuda")).sum().backward()
optimizer.step()
