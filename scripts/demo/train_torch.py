"""train_torch.py BYTES DEVICE: trains a PyTorch model, with its arithmetic on DEVICE."""

import sys

import torch
from training import train

activations = torch.empty(int(sys.argv[1]), dtype=torch.uint8, device="cuda")
for step, loss in enumerate(train(sys.argv[2], workers=2), start=1):
    if step in (1, 20, 40):
        print(f"step {step}: loss {loss:.3f}", flush=True)
