"""REINFORCE keeps every step's graph until the episode ends, and episodes lengthen to a limit."""

import torch
from torch import nn

TIME_LIMIT = 80


def play(policy, length):
    log_probs, rewards = [], []
    for _ in range(length):
        observations = torch.randn(64, 512).cuda()
        choices = torch.distributions.Categorical(logits=policy(observations), validate_args=False)
        log_probs.append(choices.log_prob(choices.sample()))
        rewards.append(torch.rand(64))
    returns = torch.stack(rewards).flip(0).cumsum(0).flip(0).cuda()
    return -(torch.stack(log_probs) * (returns - returns.mean())).mean()


def main():
    torch.manual_seed(0)
    policy = nn.Sequential(nn.Linear(512, 1024), nn.Tanh(), nn.Linear(1024, 8)).cuda()
    optimizer = torch.optim.Adam(policy.parameters(), lr=3e-4)
    for episode in range(8):
        loss = play(policy, min(20 + 15 * episode, TIME_LIMIT))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print("episode", episode, "loss", loss.item())


if __name__ == "__main__":
    main()
