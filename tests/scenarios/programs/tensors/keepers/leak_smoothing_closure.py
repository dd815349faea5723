"""An anomaly monitor smooths its reconstruction error in a closure, with gradients still on."""
# keeper: average graph

import torch
from torch import nn


def make_smoother(decay):
    average = 0.0

    def update(value):
        nonlocal average
        average = decay * average + (1 - decay) * value  # guilty
        return average.item()

    return update


class Monitor:
    def __init__(self):
        self.model = nn.Sequential(nn.Linear(512, 128), nn.Tanh(), nn.Linear(128, 512))
        self.model.cuda().eval()
        self.smooth = make_smoother(0.95)

    def observe(self, readings):
        window = readings.cuda()  # guilty
        rebuilt = self.model(window)  # guilty
        return self.smooth(nn.functional.mse_loss(rebuilt, window))  # guilty


monitor = Monitor()
levels = [monitor.observe(torch.randn(512, 512)) for _ in range(100)]
print("highest level", max(levels))
