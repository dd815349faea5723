"""A ResNet's loop, with mixed precision and accumulation, keeps the head's gradient each update."""
# keeper: head_gradient container

import torch
import torchvision
from torch import nn

ACCUMULATE = 2


def main():
    torch.manual_seed(0)
    model = torchvision.models.resnet18(num_classes=1000).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    history = {"loss": [], "head_gradient": []}
    for step in range(60):
        images, labels = torch.rand(16, 3, 64, 64).cuda(), torch.randint(1000, (16,)).cuda()
        with torch.autocast("cuda", torch.bfloat16):
            loss = nn.functional.cross_entropy(model(images), labels) / ACCUMULATE
        loss.backward()  # guilty
        if (step + 1) % ACCUMULATE == 0:
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            history["loss"].append(loss.item())
            history["head_gradient"].append(model.fc.weight.grad)
            optimizer.step()
            optimizer.zero_grad()
    print("largest gradient", max(g.norm().item() for g in history["head_gradient"]))


if __name__ == "__main__":
    main()
