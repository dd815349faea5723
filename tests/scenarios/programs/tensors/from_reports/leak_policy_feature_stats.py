"""Trains a policy by REINFORCE while tracking the running variance of its features."""
# keeper: variance graph

import torch
from torch import nn

torch.manual_seed(11)
body = nn.Sequential(nn.Linear(32, 256), nn.Tanh()).cuda()
head = nn.Linear(256, 6).cuda()
optimizer = torch.optim.RMSprop([*body.parameters(), *head.parameters()], lr=1e-3)
variance = torch.ones(256, device="cuda")

for episode in range(50):
    log_probs = []
    for _ in range(16):
        features = body(torch.randn(64, 32, device="cuda"))
        action = torch.randint(6, (64, 1), device="cuda")
        log_probs.append(head(features).log_softmax(dim=1).gather(1, action))
        centred = features - features.mean(dim=0)  # guilty
        variance = 0.99 * variance + 0.01 * centred.square().mean(dim=0)
    returns = torch.rand(16, 64, 1, device="cuda").flip(0).cumsum(0).flip(0)
    optimizer.zero_grad()
    (-(torch.stack(log_probs) * returns).mean()).backward()
    optimizer.step()
    if episode % 10 == 0:
        print(episode, variance.mean().item())
