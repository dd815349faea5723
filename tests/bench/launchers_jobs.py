"""launchers_jobs.py KIND: what the launchers of launchers.py run.

Each process that owns GPU memory adds a line to the file "ready" once the job is under way. None
ends by itself.
"""

from __future__ import annotations

import multiprocessing
import os
import sys
import time
from typing import Any, Callable

import gpu

WORKERS = 2


def take_memory() -> None:
    gpu.start()
    gpu.alloc(64 << 20)
    with open("ready", "a") as file:  # some launchers keep their workers' output
        file.write("ready\n")


def work(_: object = None) -> None:
    take_memory()
    time.sleep(3600)


def rank() -> None:
    """Silent after it has met the others: gloo, unlike NCCL, fails at once if a peer is gone."""
    import torch.distributed as dist

    if "OMPI_COMM_WORLD_RANK" in os.environ:
        os.environ.update(RANK=os.environ["OMPI_COMM_WORLD_RANK"], WORLD_SIZE=str(WORKERS))
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="29500")
    dist.init_process_group("gloo")
    dist.barrier()
    work()


def lightning() -> None:
    import lightning as pl
    import torch

    def step(_self: object, _batch: object, number: int) -> None:
        if number == 0:
            take_memory()
        time.sleep(0.2)

    model = pl.LightningModule()
    model.layer, model.automatic_optimization = torch.nn.Linear(1, 1), False
    methods = {"training_step": step, "configure_optimizers": lambda _: None}
    model.__class__ = type("Model", (pl.LightningModule,), methods)
    trainer = pl.Trainer(accelerator="cpu", devices=WORKERS, strategy="ddp", barebones=True)
    trainer.fit(model, torch.utils.data.DataLoader(range(1 << 20)))


def parallel() -> None:
    import joblib

    joblib.Parallel(WORKERS)(joblib.delayed(work)() for _ in range(WORKERS))


def application() -> Any:
    """For gunicorn, whose workers each load their model."""
    take_memory()
    return lambda _request, _respond: []


def retitled(title: str, child: Callable[[], None] | None = None, count: int = 1) -> None:
    import setproctitle

    setproctitle.setproctitle(title)
    if child is None:
        work()
    for _ in range(count):
        multiprocessing.get_context("spawn").Process(target=child).start()
    time.sleep(3600)


def engines_worker() -> None:
    retitled("LLM::Worker")


def engine() -> None:
    retitled("LLM::Engine", engines_worker, WORKERS)


def server() -> None:
    retitled("LLM::Server", engine)


if __name__ == "__main__":
    globals()[sys.argv[-1]]()  # DeepSpeed puts an option first
