"""A perceptual score gathers its feature maps in a list that is a default argument."""
# keeper: taps container

import torch
from torch import nn


class Perceptual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stages = nn.ModuleList(nn.Conv2d(n, 16, 3, 2, 1) for n in (3, 16, 16))

    def features(self, x, taps=[]):  # noqa: B006
        for stage in self.stages:
            x = stage(x).relu()  # guilty
            taps.append(x)
        return taps[-len(self.stages) :]

    def forward(self, restored, original):
        pairs = zip(self.features(restored), self.features(original), strict=True)
        return sum((a - b).square().mean() for a, b in pairs)


@torch.inference_mode()
def evaluate(codec, distance, batches):
    total = 0.0
    for _ in range(batches):
        original = torch.rand(4, 3, 128, 128, device="cuda")
        total += distance(codec(original), original).item()
    return total / batches


codec = nn.Sequential(nn.Conv2d(3, 8, 4, 4), nn.ConvTranspose2d(8, 3, 4, 4)).cuda()
print("perceptual distance", evaluate(codec, Perceptual().cuda(), 80))
