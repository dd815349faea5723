"""The shim does not invalidate the capture of a CUDA graph."""

from __future__ import annotations

from functools import partial
from typing import Callable, Iterator

from machine import MIB, Machine, program
from results import Result, mib, not_run, verdict
from trainers import NO_TORCH


def by_driver(machine: Machine, name: str) -> Result:
    job = machine.start(program("capture"))
    error = job.report()
    live = machine.ledger(job)["live_bytes"]
    detail = f"the capture ended with code {error}; the ledger has {mib(live)} of 2 MiB"
    return verdict(name, error == 0 and live == 2 * MIB, detail)


def by_torch(machine: Machine, name: str) -> Result:
    if machine.simulated:
        return not_run(name, "the simulator computes no result to compare")
    if machine.torch_python is None:
        return not_run(name, NO_TORCH)
    same = machine.start(program("torch_graph", python=machine.torch_python)).report()
    return verdict(name, same, f"the replay {'equals' if same else 'differs from'} the eager run")


def cases(machine: Machine) -> Iterator[Callable[[], Result]]:
    yield partial(by_driver, machine, "driver")
    yield partial(by_torch, machine, "torch")
