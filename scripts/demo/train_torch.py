"""train_torch.py BYTES: trains resnet18 on every visible GPU, beside a cache of BYTES."""

from __future__ import annotations

import sys

import torch
import torchvision


class Photos:
    """An image, its class and its annotation.

    Text crosses the workers' pipe by value and fills it. So once the trainer is dead a worker waits
    for ever to send its last batch, where with tensors alone it would leave within 5 seconds.
    """

    def __len__(self) -> int:
        return 1 << 20

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int, str]:
        return torch.rand(3, 112, 112), index % 10, f"photo {index} " * 500


cache = torch.empty(int(sys.argv[1]), dtype=torch.uint8, device="cuda")
model = torch.nn.DataParallel(torchvision.models.resnet18(num_classes=10)).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
loader = torch.utils.data.DataLoader(Photos(), 32, num_workers=2, multiprocessing_context="fork")
for step, (images, labels, _) in enumerate(loader, start=1):
    loss = torch.nn.functional.cross_entropy(model(images.cuda()), labels.cuda())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step in (1, 5, 10):
        print(f"step {step}: loss {loss:.3f} on GPUs {model.device_ids}", flush=True)
