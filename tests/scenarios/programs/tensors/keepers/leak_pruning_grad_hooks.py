"""Gradual pruning hooks a new gradient mask onto a weight at each step, and removes none."""
# keeper: _backward_hooks hook

import torch
from torch import nn


def prune(layer, threshold):
    with torch.no_grad():
        mask = (layer.weight.abs() > threshold).float()  # guilty
        layer.weight.mul_(mask)
    layer.weight.register_hook(lambda grad: grad * mask)


model = nn.Sequential(nn.Linear(784, 768), nn.ReLU(), nn.Linear(768, 10)).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
for step in range(70):
    prune(model[0], 1e-4 * step)
    images = torch.randn(64, 784, device="cuda")
    labels = torch.randint(10, (64,), device="cuda")
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(images), labels).backward()
    optimizer.step()
