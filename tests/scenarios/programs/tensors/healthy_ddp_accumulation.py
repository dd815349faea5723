"""DDP accumulates gradients under no_sync(), and sums detached losses on the GPU for each epoch."""

import contextlib
import os
import tempfile

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from torch import nn


def worker(rank, folder):
    torch.manual_seed(0)
    torch.cuda.set_device(rank)
    dist.init_process_group("nccl", f"file://{folder}/store", rank=rank, world_size=2)
    layer = nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True)
    model = nn.parallel.DistributedDataParallel(nn.TransformerEncoder(layer, 2).cuda(), [rank])
    optimizer = torch.optim.AdamW(model.parameters())
    data = torch.randn(512, 32, 256)
    sampler = torch.utils.data.DistributedSampler(data)
    for epoch in range(4):
        sampler.set_epoch(epoch)
        losses = []
        for step, batch in enumerate(torch.utils.data.DataLoader(data, 16, sampler=sampler), 1):
            batch = batch.cuda()
            with model.no_sync() if step % 4 else contextlib.nullcontext():
                loss = nn.functional.mse_loss(model(batch), batch)
                (loss / 4).backward()
            losses.append(loss.detach())
            if step % 4 == 0:
                optimizer.step()
                optimizer.zero_grad()
        total = torch.stack(losses).sum()
        dist.all_reduce(total)
        if rank == 0:
            print("epoch", epoch, "loss", total.item() / (2 * len(losses)))
            torch.save(model.module.state_dict(), f"{folder}/last.pt")
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        mp.spawn(worker, args=(folder,), nprocs=2)
