"""resnet18 under DataParallel, on every visible GPU."""

import torch
from torchvision import datasets, models, transforms

model = torch.nn.DataParallel(models.resnet18(num_classes=10)).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
images = datasets.FakeData(96, (3, 96, 96), transform=transforms.ToTensor())
for batch, labels in torch.utils.data.DataLoader(images, 16, num_workers=2):
    loss = torch.nn.functional.cross_entropy(model(batch.cuda()), labels.cuda())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
with torch.no_grad():
    print("right", (model.eval()(batch.cuda()).argmax(1) == labels.cuda()).sum().item())
print("reserved", *map(torch.cuda.memory_reserved, range(torch.cuda.device_count())))
