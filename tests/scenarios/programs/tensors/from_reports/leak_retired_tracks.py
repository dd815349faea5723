"""Follows people through a camera feed, with one appearance vector per track."""
# keeper: removed container

import random
from dataclasses import dataclass

import torch
from torch import nn


@dataclass
class Track:
    appearance: torch.Tensor
    last_frame: int


class Tracker:
    def __init__(self):
        self.embed = nn.Linear(1024, 512).cuda()
        self.active, self.removed = [], []

    @torch.no_grad()
    def update(self, frame, crop):
        feature = self.embed(crop)
        if random.random() < 0.1:
            appearance = nn.functional.normalize(feature)  # guilty
            self.active.append(Track(appearance, frame + random.randint(10, 60)))
        if self.active:
            (torch.cat([track.appearance for track in self.active]) @ feature.T).cpu()
        self.removed += [track for track in self.active if track.last_frame <= frame]
        self.active = [track for track in self.active if track.last_frame > frame]


random.seed(10)
torch.manual_seed(10)
tracker = Tracker()
for number in range(4000):
    tracker.update(number, torch.rand(1, 1024).cuda())
