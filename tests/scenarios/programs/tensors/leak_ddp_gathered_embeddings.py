"""Under DDP, rank 0 alone keeps the embeddings that it gathers for a plot at the end."""
# keeper: to_plot container

import os
import tempfile

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from torch import nn


def gather(tensor):
    parts = [torch.empty_like(tensor) for _ in range(dist.get_world_size())]
    dist.all_gather(parts, tensor)
    return torch.cat(parts)  # guilty


def worker(rank, folder):
    torch.manual_seed(rank)
    torch.cuda.set_device(rank)
    dist.init_process_group("nccl", f"file://{folder}/store", rank=rank, world_size=2)
    encoder = nn.Sequential(nn.Linear(784, 1024), nn.ReLU(), nn.Linear(1024, 512)).cuda()
    model = nn.parallel.DistributedDataParallel(encoder, device_ids=[rank])
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    to_plot = []
    for _ in range(120):
        views = torch.randn(256, 784).cuda()
        embeddings = nn.functional.normalize(model(views))
        everyone = gather(embeddings.detach())
        targets = torch.arange(256, device="cuda") + 256 * rank
        loss = nn.functional.cross_entropy(embeddings @ everyone.T / 0.1, targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if rank == 0:
            to_plot.append(everyone)
    if rank == 0:
        torch.save([batch[:8].cpu() for batch in to_plot], f"{folder}/embeddings.pt")
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        mp.spawn(worker, args=(folder,), nprocs=2)
