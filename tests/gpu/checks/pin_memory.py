"""A DataLoader with pin_memory=True works under the shim, and its forked workers keep no memory."""

from __future__ import annotations

import signal
from functools import partial
from typing import Any, Callable, Iterator

from machine import Machine, Need, program
from results import Result, memory_fate, not_run, verdict
from trainers import NO_TORCH, SIZE


def load_and_kill(machine: Machine, python: str, shim: bool) -> dict[str, Any]:
    argv = program("pinned_loader", SIZE, python=python)
    job = machine.start(argv, shim, CUDACLEAN_ORPHANS="report")
    seen = dict(job.report())
    seen.update(host_bytes=machine.ledger(job)["host_bytes"] if shim else None)
    seen.update(shim_spoke="cudaclean:" in job.messages())
    _, sent = job.end(signal.SIGKILL)
    seen.update(seconds=machine.time_until_back(sent, None if shim else machine.stay_seconds()))
    seen.update(workers=len(job.living()))
    machine.clear()
    return seen


def check(machine: Machine, name: str) -> Result:
    if machine.torch_python is None:
        return not_run(name, NO_TORCH)
    machine.require(Need.MEMORY, Need.DEVICE_FILES)
    without, under = (load_and_kill(machine, machine.torch_python, shim) for shim in (False, True))
    expected = {
        "a batch was not pinned": under["pinned"] == under["batches"] > 0,
        "a batch was wrong": under["right"] == under["batches"],
        "the ledger has no pinned memory": under["host_bytes"] > 0,
        "the shim printed a message": not under["shim_spoke"],
        "a worker died": without["workers"] == under["workers"] == 2,
        "the fault did not show without the shim": without["seconds"] is None,
        "the workers kept the memory": under["seconds"] is not None,
    }
    faults = [fault for fault, fine in expected.items() if not fine]
    detail = (
        f"{under['right']} of {under['batches']} batches right; "
        f"without: {memory_fate(without['seconds'])}; with: {memory_fate(under['seconds'])}"
    )
    return verdict(name, not faults, "; ".join([detail, *faults]), without=without, under=under)


def cases(machine: Machine) -> Iterator[Callable[[], Result]]:
    yield partial(check, machine, "forked workers")
