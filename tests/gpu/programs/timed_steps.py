"""For each line given, trains a transformer and reports the steps' times."""

import sys
import time

import torch
from driver import report

STEPS = 10
width, layers, length = 512, 4, 128

torch.manual_seed(0)
torch.set_num_threads(1)
layer = torch.nn.TransformerEncoderLayer(width, 8, 4 * width, batch_first=True)
model = torch.nn.TransformerEncoder(layer, layers).cuda()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
samples = torch.randn(16, length, width)


def step() -> float:
    start = time.perf_counter()
    batch = samples.cuda()
    loss = torch.nn.functional.mse_loss(model(batch), batch)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    loss.item()  # waits for the GPU
    return time.perf_counter() - start


for _ in range(2 * STEPS):
    step()
report("warm")
for _line in sys.stdin:
    report([step() for _ in range(STEPS)])
