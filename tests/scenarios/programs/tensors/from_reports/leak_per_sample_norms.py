"""Trains with per-sample gradient norms and scores held-out batches now and then."""
# keeper: pending container

import torch
from torch import nn

torch.manual_seed(2)
model = nn.Sequential(nn.Linear(512, 1024), nn.Tanh(), nn.Linear(1024, 10)).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
pending, norms = [], {}


def remember(module, inputs, output):
    if module.training:
        pending.append(inputs[0].detach())


def measure(module, grad_in, grad_out):
    norms["head"] = pending.pop().norm(dim=1) * grad_out[0].norm(dim=1)


def score():
    with torch.no_grad():
        for _ in range(3):
            held_out = torch.randn(256, 512, device="cuda")
            model(held_out).softmax(dim=1).cpu()  # guilty


model[2].register_forward_hook(remember)
model[2].register_full_backward_hook(measure)
for step in range(1, 401):
    x = torch.randn(128, 512, device="cuda")
    y = torch.randint(10, (128,), device="cuda")
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(x), y).backward()
    optimizer.step()
    if step % 40 == 0:
        score()
