"""A ResNet is unfrozen one stage an epoch, so gradients and Adam's state grow until all train."""

import torch
import torchvision
from torch import nn


def main():
    torch.manual_seed(0)
    model = torchvision.models.resnet18(num_classes=37).cuda().requires_grad_(False)
    model.fc.requires_grad_(True)
    frozen = [model.layer1, model.layer2, model.layer3, model.layer4]
    optimizer = torch.optim.Adam(model.fc.parameters(), lr=1e-3)
    data = torch.utils.data.TensorDataset(torch.rand(160, 3, 64, 64), torch.randint(37, (160,)))
    for epoch in range(8):
        if epoch and frozen:
            stage = frozen.pop().requires_grad_(True)
            optimizer.add_param_group({"params": stage.parameters(), "lr": 1e-4})
        for images, labels in torch.utils.data.DataLoader(data, 16, shuffle=True):
            loss = nn.functional.cross_entropy(model(images.cuda()), labels.cuda())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print("epoch", epoch, "loss", loss.item())


if __name__ == "__main__":
    main()
