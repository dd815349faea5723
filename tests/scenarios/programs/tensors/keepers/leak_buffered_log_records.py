"""Debug records wait in a MemoryHandler until an error comes, with tensors as their arguments."""
# keeper: buffer container

import logging
import logging.handlers
import os

import torch
from torch import nn

log = logging.getLogger("ranker")


def set_up_logging():
    log.setLevel(logging.DEBUG)
    log.propagate = False
    sink = logging.FileHandler(os.devnull)
    log.addHandler(logging.handlers.MemoryHandler(10_000, target=sink))


def train(steps):
    users = nn.Linear(64, 128).cuda()
    items = nn.Linear(64, 128).cuda()
    optimizer = torch.optim.SGD([*users.parameters(), *items.parameters()], lr=0.01)
    targets = torch.arange(640, device="cuda")
    for step in range(steps):
        who, what = torch.randn(2, 640, 64, device="cuda")
        scores = users(who) @ items(what).T  # guilty
        loss = nn.functional.cross_entropy(scores, targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        log.debug("step %d: loss %.3f, scores %s", step, loss.item(), scores.detach())


set_up_logging()
train(100)
