"""Each step's tensors sit in a reference cycle, and the loop runs the collector every 50 steps."""

import gc

import torch
from torch import nn


class Batch:
    def __init__(self, inputs):
        self.inputs = inputs.cuda()
        self.views = {"clean": self.clean, "noisy": self.noisy}

    def clean(self):
        return self.inputs

    def noisy(self):
        return self.inputs + 0.1 * torch.randn_like(self.inputs)


def main():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(1024, 256), nn.ReLU(), nn.Linear(256, 1024)).cuda()
    optimizer = torch.optim.Adam(model.parameters())
    data = torch.rand(10, 256, 1024)
    gc.disable()
    for step in range(300):
        batch = Batch(data[step % 10])
        loss = nn.functional.mse_loss(model(batch.views["noisy"]()), batch.views["clean"]())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 50 == 0:
            gc.collect()
    print("loss", loss.item())


if __name__ == "__main__":
    main()
