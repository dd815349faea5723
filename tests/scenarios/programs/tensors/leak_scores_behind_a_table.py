"""A scorer keeps each result. All its work is in one model, whose first call builds a table."""
# keeper: scores container

import torch
from torch import nn


class Scorer(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(*(nn.Linear(512, 512) for _ in range(4)))
        self.positions = None

    def forward(self, queries):
        if self.positions is None:
            self.positions = torch.arange(512.0, device="cuda").sin()
        return self.layers(queries + self.positions)  # guilty


scorer, scores = Scorer().cuda(), []
with torch.inference_mode():
    for queries in torch.randn(60, 32, 512, device="cuda"):
        scores.append(scorer(queries))
