"""A GAN keeps a grid of samples on the GPU every 20 steps, for an animation of its progress."""
# keeper: animation container

import torch
from torch import nn
from torchvision.utils import make_grid

torch.manual_seed(0)
device = torch.device("cuda")
generator = nn.Sequential(
    nn.ConvTranspose2d(100, 64, 8),
    nn.BatchNorm2d(64),
    nn.ReLU(),
    nn.ConvTranspose2d(64, 3, 8, 8),
    nn.Tanh(),
).to(device)
discriminator = nn.Sequential(
    nn.Conv2d(3, 64, 8, 8), nn.LeakyReLU(0.2), nn.Conv2d(64, 1, 8), nn.Flatten(0)
).to(device)
optimizer_g = torch.optim.Adam(generator.parameters(), 2e-4, betas=(0.5, 0.999))
optimizer_d = torch.optim.Adam(discriminator.parameters(), 2e-4, betas=(0.5, 0.999))
criterion = nn.BCEWithLogitsLoss()
ones, zeros = torch.ones(32, device=device), torch.zeros(32, device=device)
fixed_noise = torch.randn(64, 100, 1, 1, device=device)
animation = []

for step in range(200):
    real = torch.rand(32, 3, 64, 64).to(device)
    fake = generator(torch.randn(32, 100, 1, 1, device=device))
    loss_d = criterion(discriminator(real), ones) + criterion(discriminator(fake.detach()), zeros)
    optimizer_d.zero_grad()
    loss_d.backward()
    optimizer_d.step()

    loss_g = criterion(discriminator(fake), ones)
    optimizer_g.zero_grad()
    loss_g.backward()
    optimizer_g.step()

    if step % 20 == 0:
        with torch.no_grad():
            samples = generator(fixed_noise)
        animation.append(make_grid(samples))  # guilty
        print(f"step {step}: D {loss_d.item():.3f}, G {loss_g.item():.3f}")
