"""Loads each new checkpoint of a patch encoder, scores it and throws it away."""
# keeper: positions cache

import functools
import gc

import torch
from torch import nn


@functools.cache
def positions(model, count):
    width = model.mix.in_features
    steps = torch.arange(count * width, device="cuda").view(count, width)
    return torch.sin(steps / 1000)  # guilty


class PatchEncoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches = nn.Conv2d(3, 256, 16, stride=16)
        self.mix = nn.Linear(256, 256)

    def forward(self, images):
        tokens = self.patches(images).flatten(2).transpose(1, 2)
        return self.mix(tokens + positions(self, tokens.shape[1])).mean(dim=1)


torch.manual_seed(7)
validation = torch.rand(6, 4, 3, 128, 128)
scores = []
for _ in range(12):
    encoder = PatchEncoder().cuda().eval()  # guilty
    with torch.inference_mode():
        scores.append(sum(encoder(batch.cuda()).norm().item() for batch in validation))
    del encoder
    gc.collect()
print(len(scores), "checkpoints scored")
