"""A healthy training job, with two data workers."""

from __future__ import annotations

import argparse
import os
import signal

import torch

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=50)
parser.add_argument("--kill-at", type=int, help="die of SIGKILL at this step, as by kill -9")
options = parser.parse_args()


class Captions:
    """The text fills the workers' pipe, so they wait for ever if the trainer is killed."""

    def __len__(self) -> int:
        return 32 * int(options.steps)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, str]:
        return torch.rand(1024), f"caption {index} " * 1000


model = torch.nn.Linear(1024, 1 << 19, device="cuda")
optimizer = torch.optim.AdamW(model.parameters())
loader = torch.utils.data.DataLoader(Captions(), 32, num_workers=2, multiprocessing_context="fork")
for step, (batch, _) in enumerate(loader):
    loss = model(batch.cuda()).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step == options.kill_at:
        os.kill(os.getpid(), signal.SIGKILL)
