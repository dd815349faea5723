"""Fits a fixed-size point cloud and resamples its points every hundred steps."""
# keeper: state container

import torch
from torch import nn

torch.manual_seed(12)
COUNT = 50_000
points = nn.Parameter(torch.randn(COUNT, 14, device="cuda"))
optimizer = torch.optim.Adam([points], lr=1e-2)


def resample(old):
    keep = torch.randint(COUNT, (COUNT,), device="cuda")
    new = nn.Parameter(old.detach().index_select(0, keep))  # guilty
    optimizer.param_groups[0]["params"] = [new]
    return new


for step in range(1, 1101):
    camera = torch.randn(14, 3, device="cuda")
    loss = (points @ camera).tanh().square().mean()
    loss.backward()
    optimizer.step()  # guilty
    optimizer.zero_grad()
    if step % 100 == 0:
        points = resample(points)
