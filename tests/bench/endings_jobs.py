"""endings_jobs.py KIND [blocked]: the PyTorch jobs that endings.py ends.

Each process that owns GPU memory adds a line to the file "ready" once the job is under way. None
ends by itself.
"""

from __future__ import annotations

import multiprocessing
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import torch
import torch.distributed as dist

WORKERS = 2
STEP = 0.2  # seconds
FORK = multiprocessing.get_context("fork")
at_work = FORK.Semaphore(0)


def take_memory() -> Any:
    torch.set_num_threads(1)
    return torch.empty(64 << 20, dtype=torch.uint8, device="cuda")


def ready() -> None:
    with open("ready", "a") as file:
        file.write("ready\n")


def long_task(_: int) -> None:
    at_work.release()
    time.sleep(3600)


def ready_once_workers_are_busy() -> None:
    for _ in range(WORKERS):
        at_work.acquire()
    ready()


class Samples:
    def __init__(self, blocked: bool) -> None:
        self.blocked = blocked

    def __len__(self) -> int:
        return 1 << 20

    def __getitem__(self, index: int) -> Any:
        if self.blocked and index >= WORKERS:
            long_task(index)
        return torch.zeros(64)


def loader(blocked: bool) -> None:
    batches = torch.utils.data.DataLoader(
        Samples(blocked), num_workers=WORKERS, multiprocessing_context=FORK
    )
    for step, batch in enumerate(batches, 1):
        batch.cuda()
        if step == WORKERS:
            (ready_once_workers_are_busy if blocked else ready)()
        time.sleep(STEP)


def pool(_: bool) -> None:
    with FORK.Pool(WORKERS) as workers:
        results = workers.map_async(long_task, range(WORKERS))
        ready_once_workers_are_busy()
        results.get()


def executor(_: bool) -> None:
    with ProcessPoolExecutor(WORKERS, FORK) as workers:
        results = workers.map(long_task, range(WORKERS))
        ready_once_workers_are_busy()
        list(results)


def rank(number: int, blocked: bool) -> None:
    gradient, _memory = torch.zeros(64), take_memory()
    store = f"file://{os.path.abspath('rendezvous')}"
    dist.init_process_group("gloo", init_method=store, rank=number, world_size=WORKERS)
    dist.all_reduce(gradient)
    ready()
    if blocked and number == 1:
        dist.recv(gradient, src=0)  # never sent, so rank 0 waits in its collective for ever
    while True:
        dist.all_reduce(gradient)
        time.sleep(STEP)


def main(kind: str, blocked: bool) -> None:
    if kind == "spawn":
        torch.multiprocessing.spawn(rank, (blocked,), nprocs=WORKERS)
    elif kind == "torchrun":
        rank(int(os.environ["RANK"]), blocked)
    else:
        _memory = take_memory()
        {"loader": loader, "pool": pool, "executor": executor}[kind](blocked)


if __name__ == "__main__":
    main(sys.argv[1], "blocked" in sys.argv[2:])
