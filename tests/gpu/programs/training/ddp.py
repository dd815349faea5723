"""One rank of DistributedDataParallel over NCCL. torchrun starts it."""

import os

import torch
from torch import distributed, nn

device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
torch.cuda.set_device(device)
distributed.init_process_group("nccl", device_id=device)
layers = nn.Sequential(nn.Linear(256, 2048), nn.BatchNorm1d(2048), nn.ReLU(), nn.Linear(2048, 10))
model = nn.parallel.DistributedDataParallel(layers.to(device), device_ids=[device])
optimizer = torch.optim.AdamW(model.parameters())
samples = torch.utils.data.TensorDataset(torch.randn(512, 256), torch.randint(10, (512,)))
sampler = torch.utils.data.DistributedSampler(samples)
for batch, labels in torch.utils.data.DataLoader(samples, 32, sampler=sampler):
    loss = nn.functional.cross_entropy(model(batch.to(device)), labels.to(device))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
distributed.all_reduce(loss.detach())
distributed.barrier()
distributed.destroy_process_group()
print(f"reserved {torch.cuda.memory_reserved()}\n", end="")  # one write, as ranks share the output
