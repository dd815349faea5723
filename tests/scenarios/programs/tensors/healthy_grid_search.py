"""A grid search trains ever wider models, and keeps only each trial's score."""

import itertools

import torch
from torch import nn


def run_trial(width, rate, features, labels):
    hidden = [nn.Linear(256, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()]
    model = nn.Sequential(*hidden, nn.Linear(width, 10)).cuda()
    optimizer = torch.optim.Adam(model.parameters(), lr=rate)
    for rows in torch.randperm(3200).split(128):
        loss = nn.functional.cross_entropy(model(features[rows]), labels[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    with torch.no_grad():
        return nn.functional.cross_entropy(model(features[3200:]), labels[3200:]).item()


def main():
    torch.manual_seed(0)
    features, labels = torch.randn(4000, 256).cuda(), torch.randint(10, (4000,)).cuda()
    scores = {}
    for width, rate in itertools.product((256, 512, 1024, 1536, 2048), (1e-2, 1e-3)):
        scores[width, rate] = run_trial(width, rate, features, labels)
    print("best", min(scores, key=scores.get))


if __name__ == "__main__":
    main()
