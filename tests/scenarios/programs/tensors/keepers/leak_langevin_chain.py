"""A Langevin sampler reuses the training code's force, so its chain keeps every step's graph."""
# keeper: positions graph

import torch
from torch import nn


class Potential(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(3, 128), nn.Tanh(), nn.Linear(128, 1))

    def force(self, x):
        energy = self.net(x).sum()  # guilty
        return -torch.autograd.grad(energy, x, create_graph=True)[0]  # guilty


class Sampler:
    def __init__(self, potential, particles, dt=1e-3):
        self.potential, self.dt = potential, dt
        self.positions = torch.randn(particles, 3, device="cuda", requires_grad=True)

    def advance(self):
        drift = self.dt * self.potential.force(self.positions)
        noise = (2 * self.dt) ** 0.5 * torch.randn_like(drift)
        self.positions = self.positions + drift + noise  # guilty

    def spread(self):
        return self.positions.detach().std().item()


sampler = Sampler(Potential().cuda().eval(), particles=2048)
for step in range(100):
    sampler.advance()
    if step % 25 == 0:
        print(step, sampler.spread())
