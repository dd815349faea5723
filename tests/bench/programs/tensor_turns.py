"""For each line that names a measure, takes it once and prints the seconds."""

import gc
import sys
import threading
import time

import torch

TENSORS = 4000
torch.set_num_threads(1)
layer = torch.nn.TransformerEncoderLayer(512, 8, 2048, batch_first=True)
model = torch.nn.TransformerEncoder(layer, 4).cuda()
optimizer = torch.optim.AdamW(model.parameters())
batch = torch.randn(8, 64, 512, device="cuda")
device = batch.device


def life(depth=27):
    """With main(), a measure and the module, the stack is 30 frames deep."""
    if depth > 1:
        return life(depth - 1)
    started = time.perf_counter()
    for _ in range(TENSORS):
        torch.empty(16, device=device)
    return (time.perf_counter() - started) / TENSORS


def plain():
    return life()


def recorded():
    torch.cuda.memory._record_memory_history("state", context="state", stacks="python")
    seconds = life()
    torch.cuda.memory._record_memory_history(None)
    return seconds


def threads(count=4):
    """The processor time of all threads for one tensor. They wait for the GIL for far longer."""
    workers = [threading.Thread(target=life) for _ in range(count)]
    started = time.process_time()
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    return (time.process_time() - started) / (count * TENSORS)


def thread():
    return threads(1)


def step():
    started = time.perf_counter()
    loss = torch.nn.functional.mse_loss(model(batch), batch)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return time.perf_counter() - started


def main():
    gc.disable()
    for line in sys.stdin:
        print(globals()[line.strip()](), flush=True)


main()
