"""Trains with PyTorch's recorder on, saves that trace in the file named, and dies by SIGKILL."""

import json
import os
import signal
import sys

import torch

torch.cuda.memory._record_memory_history(stacks="python", context="alloc")
layer = torch.nn.TransformerEncoderLayer(256, 4, batch_first=True)
model = torch.nn.TransformerEncoder(layer, 2).cuda()
optimizer = torch.optim.AdamW(model.parameters())
while torch.cuda.memory_stats()["allocation.all.allocated"] <= 50_000:
    model(torch.randn(8, 64, 256, device="cuda")).sum().backward()
    optimizer.step()
    optimizer.zero_grad()

events = [
    [
        e["action"],
        e["addr"],
        e["size"],
        [[f["filename"], f["line"], f["name"]] for f in e["frames"]],
    ]
    for e in torch.cuda.memory._snapshot()["device_traces"][0]
    if e["action"] in ("alloc", "free_requested")
]
with open(sys.argv[1], "w") as file:
    json.dump(events, file)
os.kill(os.getpid(), signal.SIGKILL)
