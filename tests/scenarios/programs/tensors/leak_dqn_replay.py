"""A DQN agent's replay memory is a list of GPU frames with no capacity."""
# keeper: memory container

import copy
import random

import torch
from torch import nn


def observe():
    screen = torch.randint(256, (4, 84, 84), dtype=torch.uint8)
    return screen.cuda().float() / 255  # guilty


def learn(policy, target, optimizer, transitions):
    states, actions, rewards, next_states = zip(*transitions)
    values = policy(torch.stack(states)).gather(1, torch.tensor(actions).cuda()[:, None])
    with torch.no_grad():
        goals = torch.tensor(rewards).cuda() + 0.99 * target(torch.stack(next_states)).amax(1)
    optimizer.zero_grad()
    nn.functional.smooth_l1_loss(values.squeeze(1), goals).backward()
    optimizer.step()


def main():
    random.seed(0)
    torch.manual_seed(0)
    policy = nn.Sequential(nn.Conv2d(4, 16, 8, 4), nn.ReLU(), nn.Flatten(), nn.Linear(6400, 6))
    target = copy.deepcopy(policy.cuda())
    optimizer = torch.optim.RMSprop(policy.parameters(), lr=2.5e-4)
    memory = []
    for episode in range(12):
        state = observe()
        for step in range(random.randint(15, 45)):
            with torch.no_grad():
                action = policy(state[None]).argmax().item()
            next_state = observe()
            memory.append((state, action, random.random(), next_state))
            state = next_state
            if len(memory) >= 32 and step % 4 == 0:
                learn(policy, target, optimizer, random.sample(memory, 32))
        target.load_state_dict(policy.state_dict())
        print("episode", episode, "transitions", len(memory))


if __name__ == "__main__":
    main()
