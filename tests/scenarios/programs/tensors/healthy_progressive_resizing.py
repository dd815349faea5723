"""A MobileNet trains on images that grow from epoch to epoch up to their full size."""

import torch
import torchvision
from torch import nn

torch.manual_seed(0)
model = torchvision.models.mobilenet_v3_small(num_classes=10).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
data = torch.utils.data.TensorDataset(torch.rand(128, 3, 192, 192), torch.randint(10, (128,)))
for size in (64, 96, 128, 160, 192, 192):
    for images, labels in torch.utils.data.DataLoader(data, 16, shuffle=True):
        images = nn.functional.interpolate(images.cuda(), size, mode="bilinear")
        loss = nn.functional.cross_entropy(model(images), labels.cuda())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print("size", size, "loss", loss.item())
