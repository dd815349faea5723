"""pinned_loader.py BYTES: loads batches by forked workers with pin_memory=True, in three epochs.

Each epoch forks new workers, so those of the later ones inherit pinned memory. In the last one they
wait for ever, as on a stalled file system, and so outlive the trainer. It reports how many batches
came, how many were pinned, and how many reached the GPU unchanged.
"""

from __future__ import annotations

import itertools
import sys
import time

import torch
from driver import report

BATCH, BATCHES, WIDTH = 16, 8, 256


class Rows:
    stalls_from = BATCH * BATCHES

    def __len__(self) -> int:
        return BATCH * BATCHES

    def __getitem__(self, index: int) -> torch.Tensor:
        if index >= self.stalls_from:
            time.sleep(600)
        return torch.full((WIDTH,), index)


torch.set_num_threads(1)
cache = torch.empty(int(sys.argv[1]), dtype=torch.uint8, device="cuda")
rows = Rows()
loader = torch.utils.data.DataLoader(
    rows, BATCH, num_workers=2, pin_memory=True, multiprocessing_context="fork"
)
seen = {"batches": 0, "pinned": 0, "right": 0}
for count in (BATCHES, BATCHES, 2):
    rows.stalls_from = count * BATCH
    batches = iter(loader)
    for number, batch in enumerate(itertools.islice(batches, count)):
        expected = torch.arange(number * BATCH, (number + 1) * BATCH)[:, None].expand(-1, WIDTH)
        seen["batches"] += 1
        seen["pinned"] += batch.is_pinned()
        seen["right"] += torch.equal(batch.cuda(non_blocking=True).cpu(), expected)
report(seen)
time.sleep(600)
