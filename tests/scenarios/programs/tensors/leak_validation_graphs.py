"""A short validation after long training adds up its losses, and so keeps their graphs."""
# keeper: total graph

import torch
from torch import nn


def main():
    model = nn.Sequential(nn.Linear(256, 1024), nn.GELU(), nn.Linear(1024, 256)).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(300):
        optimizer.zero_grad()
        model(torch.randn(64, 256, device="cuda")).square().mean().backward()
        optimizer.step()
    total = 0
    for _ in range(15):
        total += model(torch.randn(64, 256, device="cuda")).square().mean()  # guilty
    print(float(total.detach()))


main()
