"""For each line that names a measure, takes it once and prints the seconds."""

import ctypes
import functools
import gc
import subprocess
import sys
import threading
import time
from pathlib import Path

import torch
from timed_tensors import TENSORS, device, life, plain, recorded  # noqa: F401 - called by name

torch.set_num_threads(1)


def traced():
    """With the recorder's defaults, which give a timeline."""
    torch.cuda.memory._record_memory_history()
    seconds = life()
    torch.cuda.memory._record_memory_history(None)
    return seconds


def threads(count):
    """The processor time of all threads for one tensor."""
    workers = [threading.Thread(target=life) for _ in range(int(count))]
    started = time.process_time()
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    return (time.process_time() - started) / (len(workers) * TENSORS)


@functools.cache
def encoder():
    layer = torch.nn.TransformerEncoderLayer(512, 8, 2048, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 4).cuda()
    batch = torch.randn(8, 64, 512, device=device)
    optimizer = torch.optim.AdamW(model.parameters())
    return lambda: torch.nn.functional.mse_loss(model(batch), batch), optimizer, model


@functools.cache
def gpt2():
    from transformers import GPT2Config, GPT2LMHeadModel

    model = GPT2LMHeadModel(GPT2Config(vocab_size=1000, n_embd=256, n_layer=4, n_head=4)).cuda()
    words = torch.randint(1000, (8, 64), device=device)
    return lambda: model(words, labels=words).loss, torch.optim.AdamW(model.parameters()), model


def step(model):
    loss_of, optimizer, _ = globals()[model]()
    started = time.perf_counter()
    loss_of().backward()
    optimizer.step()
    optimizer.zero_grad()  # so that no tensor lives from one step into the next
    return time.perf_counter() - started


@functools.cache
def seam():
    """Where PyTorch's pool keeps the address that it reports to, and the one without the shim."""
    name = "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"
    folder = Path(torch.__file__).with_name("lib")
    table = subprocess.check_output(["readelf", "-rW", folder / "libc10_cuda.so"], text=True)
    offset = next(line.split()[0] for line in table.splitlines() if name in line)
    maps = Path("/proc/self/maps").read_text().splitlines()
    start = next(line.split("-")[0] for line in maps if line.endswith("/libc10_cuda.so"))
    slot = ctypes.c_void_p.from_address(int(start, 16) + int(offset, 16))
    return slot, ctypes.cast(ctypes.CDLL(folder / "libc10.so")[name], ctypes.c_void_p).value


def unseen(name, *words):
    """Two processes differ by more than the shim costs, so one is compared with itself."""
    slot, theirs = seam()
    ours, slot.value = slot.value, theirs
    assert ours != theirs
    seconds = globals()[name](*words)
    slot.value = ours
    return seconds


def main():
    gc.disable()
    for line in sys.stdin:
        name, *words = line.split()
        print(globals()[name](*words), flush=True)


if __name__ == "__main__":
    main()
