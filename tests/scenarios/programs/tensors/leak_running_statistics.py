"""A layer's running variance is updated from activations that are not detached."""
# keeper: running_var graph

import torch
from torch import nn


class MonitoredBlock(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.linear = nn.Linear(width, width)
        self.register_buffer("running_var", torch.ones(width))

    def forward(self, x):
        x = nn.functional.gelu(self.linear(x))  # guilty
        if self.training:
            self.running_var = 0.99 * self.running_var + 0.01 * x.var(0)
        return x


def train(model):
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(100):
        inputs, labels = torch.randn(256, 512).cuda(), torch.randint(10, (256,)).cuda()
        loss = nn.functional.cross_entropy(model(inputs), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


@torch.no_grad()
def evaluate(model):
    model.eval()
    correct = 0
    for _ in range(40):
        inputs, labels = torch.randn(1024, 512).cuda(), torch.randint(10, (1024,)).cuda()
        correct += (model(inputs).argmax(1) == labels).sum().item()
    return correct / (40 * 1024)


if __name__ == "__main__":
    torch.manual_seed(0)
    model = nn.Sequential(MonitoredBlock(512), MonitoredBlock(512), nn.Linear(512, 10)).cuda()
    train(model)
    print("accuracy", evaluate(model))
