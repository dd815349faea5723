"""Under DDP, a GRU's state is carried from chunk to chunk, and is detached at each boundary."""

import os
import tempfile

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from torch import nn


class Forecaster(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.GRUCell(64, 512)
        self.head = nn.Linear(512, 64)

    def forward(self, chunk, state):
        outputs = []
        for reading in chunk:
            state = self.cell(reading, state)
            outputs.append(self.head(state))
        return torch.stack(outputs), state


def worker(rank, folder):
    torch.manual_seed(rank)
    torch.cuda.set_device(rank)
    dist.init_process_group("nccl", f"file://{folder}/store", rank=rank, world_size=2)
    model = nn.parallel.DistributedDataParallel(Forecaster().cuda(), device_ids=[rank])
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(12):
        state = None
        for chunk in torch.randn(4, 33, 64, 64).cuda():
            outputs, state = model(chunk[:-1], state)
            optimizer.zero_grad()
            nn.functional.mse_loss(outputs, chunk[1:]).backward()
            optimizer.step()
            state = state.detach()
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        mp.spawn(worker, args=(folder,), nprocs=2)
