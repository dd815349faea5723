"""Mean-teacher training wraps its GPU loader in itertools.cycle, which saves every batch."""
# keeper: unlabelled container

import itertools

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def on_device(loader):
    for (images,) in loader:
        yield images.cuda().float().div_(255)  # guilty


def make_net():
    layers = [nn.Conv2d(3, 16, 3, 2), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(16, 10)).cuda()


def train(steps):
    student, teacher = make_net(), make_net().requires_grad_(False)
    optimizer = torch.optim.SGD(student.parameters(), lr=0.03, momentum=0.9)
    photos = TensorDataset(torch.zeros(4096, 3, 64, 64, dtype=torch.uint8))
    unlabelled = itertools.cycle(on_device(DataLoader(photos, batch_size=32, shuffle=True)))
    for _ in range(steps):
        images = next(unlabelled)
        loss = nn.functional.mse_loss(student(images.flip(3)), teacher(images))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        for slow, fast in zip(teacher.parameters(), student.parameters(), strict=True):
            slow.lerp_(fast.detach(), 0.01)


train(100)
