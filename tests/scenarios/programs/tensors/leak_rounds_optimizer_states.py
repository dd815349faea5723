"""Federated rounds make a new optimizer each, and the kept schedulers hold on to their state."""
# keeper: rounds container

import torch
from torch import nn


def local_update(model, shard):
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, len(shard))
    for batch in shard:
        batch = batch.cuda()
        optimizer.zero_grad()
        nn.functional.mse_loss(model(batch), batch).backward()
        optimizer.step()  # guilty
        scheduler.step()
    return scheduler


def main():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(512, 1024), nn.ReLU(), nn.Linear(1024, 512)).cuda()
    shards = torch.randn(4, 15, 64, 512)
    rounds = []
    for number in range(12):
        rounds.append({"client": number % 4, "schedule": local_update(model, shards[number % 4])})
    print("final rates", [entry["schedule"].get_last_lr() for entry in rounds])


if __name__ == "__main__":
    main()
