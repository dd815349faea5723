"""Open question: how much later does a job end under the shim, also when the GPU is busy?

Whatever the answer, the job's status must stand and its memory must return.
"""

from __future__ import annotations

import signal
import time
from functools import partial
from typing import Any, Callable, Iterator

from machine import Machine, Need, program
from results import Result, answer, memory_fate, not_run, verdict
from trainers import NO_TORCH, SIZE

# The state of programs/torch_busy.py, or None for the driver API alone; and the signal.
CASES = {
    "driver exit": (None, None),
    "driver SIGTERM": (None, signal.SIGTERM),
    "torch exit": ("idle", None),
    "SIGTERM in a long kernel": ("kernel", signal.SIGTERM),
    "SIGTERM with NCCL up": ("nccl", signal.SIGTERM),
}


def end_job(machine: Machine, argv: list[object], number: int | None, shim: bool) -> dict[str, Any]:
    job = machine.start(argv, shim, NCCL_SOCKET_IFNAME="lo")
    job.report()
    status, sent = job.end(number)
    seen = {"status": status, "exit": time.monotonic() - sent}
    seen.update(memory=machine.time_until_back(sent))
    seen.update(release=machine.ledger(job)["release"] if shim else None)
    machine.clear()
    return seen


def check(machine: Machine, name: str) -> Result:
    machine.require(Need.MEMORY)
    state, number = CASES[name]
    if state is None:
        argv = program("holder", SIZE, 0)
    elif machine.torch_python is None:
        return not_run(name, NO_TORCH)
    else:
        argv = program("torch_busy", state, python=machine.torch_python)
    without, under = (end_job(machine, argv, number, shim) for shim in (False, True))
    detail = (
        f"ends in {without['exit'] * 1e3:.0f} ms without, {under['exit'] * 1e3:.0f} ms with; "
        f"release: {under['release']}; {memory_fate(under['memory'])}"
    )
    if under["status"] != without["status"] or under["memory"] is None:
        detail += f"; status {without['status']} without, {under['status']} with"
        return verdict(name, False, detail, without=without, under=under)
    return answer(name, detail, without=without, under=under)


def cases(machine: Machine) -> Iterator[Callable[[], Result]]:
    for name in CASES:
        yield partial(check, machine, name)
