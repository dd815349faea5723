"""A contrastive loss appends to its bank with torch.cat, and trims the wrong dimension."""
# keeper: bank variable

import torch
from torch import nn


class BankLoss(nn.Module):
    def __init__(self, width, size):
        super().__init__()
        self.size = size
        self.register_buffer("bank", torch.randn(128, width))

    def forward(self, queries, keys):
        positive = (queries * keys).sum(1, keepdim=True)
        negative = queries @ self.bank[-self.size :].T
        self.bank = torch.cat([self.bank, keys])[:, -self.size :]  # guilty
        return -torch.cat([positive, negative], 1).log_softmax(1)[:, 0].mean()


def main():
    torch.manual_seed(0)
    encoder = nn.Sequential(nn.Linear(784, 1024), nn.ReLU(), nn.Linear(1024, 512)).cuda()
    criterion = BankLoss(512, 1024).cuda()
    optimizer = torch.optim.SGD(encoder.parameters(), lr=0.03, momentum=0.9)
    for _ in range(150):
        batch = torch.rand(128, 784).cuda()
        with torch.no_grad():
            keys = encoder(batch + 0.1 * torch.randn_like(batch))
        loss = criterion(encoder(batch), keys)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print("loss", loss.item())


if __name__ == "__main__":
    main()
