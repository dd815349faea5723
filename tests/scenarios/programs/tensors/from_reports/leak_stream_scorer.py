"""Scores an endless token stream with a recurrent language model that carries its state."""
# keeper: state graph

import torch
from torch import nn


class Scorer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(2000, 256)
        self.cell = nn.GRUCell(256, 512)
        self.out = nn.Linear(512, 2000)
        self.state = None

    def forward(self, tokens):
        vectors = self.embed(tokens)  # guilty
        self.state = self.cell(vectors, self.state)  # guilty
        return self.out(self.state).log_softmax(dim=1)


torch.manual_seed(13)
scorer = Scorer().cuda().eval()
total = 0.0
for _ in range(500):
    arrived = torch.randint(2000, (16,)).cuda()  # guilty
    total += scorer(arrived).mean().item()
print("stream scored")
