"""torch_busy.py idle|kernel|nccl: gets into that state, and exits with 3 when given a line."""

import select
import sys

import torch
from driver import report

state = sys.argv[1]
tensor = torch.ones(128 << 20, device="cuda")
tensor[0].item()  # takes pinned memory, as nearly every job does
if state == "nccl":
    store = torch.distributed.HashStore()
    torch.distributed.init_process_group("nccl", store=store, rank=0, world_size=1)
    torch.distributed.all_reduce(tensor)
if state == "kernel":
    torch.cuda._sleep(15_000_000_000)  # clock cycles: about ten seconds
report("ready")
while not select.select([sys.stdin], [], [], 0.001)[0]:
    if state == "nccl":
        torch.distributed.all_reduce(tensor)
    torch.cuda.synchronize()
sys.exit(3)
