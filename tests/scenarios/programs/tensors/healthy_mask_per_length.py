"""Batches vary in length, and a causal mask is cached for each of the 16 padded lengths."""

import random

import torch
from torch import nn


class LanguageModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(2000, 256)
        self.layer = nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True)
        self.head = nn.Linear(256, 2000)
        self.masks = {}

    def forward(self, tokens):
        length = tokens.shape[1]
        if length not in self.masks:
            self.masks[length] = nn.Transformer.generate_square_subsequent_mask(length, "cuda")
        return self.head(self.layer(self.embed(tokens), self.masks[length], is_causal=True))


random.seed(0)
torch.manual_seed(0)
model = LanguageModel().cuda()
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4)
for step in range(200):
    tokens = torch.randint(2000, (8, 64 * random.randint(1, 16) + 1)).cuda()
    loss = nn.functional.cross_entropy(model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 50 == 0:
        print(step, loss.item())
