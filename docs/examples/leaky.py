"""leaky.py [STEPS]: a training job that keeps every step's output."""

import sys

import torch

model = torch.nn.Linear(1024, 8192, device="cuda")
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
history = []
for _ in range(int(sys.argv[1]) if len(sys.argv) > 1 else 200):
    output = model(torch.rand(256, 1024, device="cuda"))
    optimizer.zero_grad()
    output.square().mean().backward()
    optimizer.step()
    history.append(output.detach())
