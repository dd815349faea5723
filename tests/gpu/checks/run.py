"""Under `cudaclean run` the whole tree lets go, even ranks in sessions of their own."""

from __future__ import annotations

import signal
from functools import partial
from typing import Callable, Iterator

from machine import Machine, Need
from results import Result, memory_fate, verdict
from trainers import start_ranks

STATUSES = {"exit": (3,), "SIGTERM": (-15, 143), "SIGKILL": (-9,)}


def check(machine: Machine, how: str) -> Result:
    machine.require(Need.MEMORY)
    run = [machine.cudaclean, "run", "--grace", "1s", "--"]
    job = start_ranks(machine, "detached", shim=False, under=run)
    status, sent = job.end(None if how == "exit" else signal.Signals[how])
    # Only a run that was killed may return before its job has let go.
    left = [] if how == "SIGKILL" else job.living()
    holders = machine.ask("inspect")[1]["holders"] if left else []
    holding = {holder["pid"] for holder in holders} & set(left)
    seconds = machine.time_until_back(sent)
    passed = status in STATUSES[how] and not holding and seconds is not None
    detail = f"status {status}, {len(holding)} holders left, {memory_fate(seconds)}"
    return verdict(how, passed, detail, seconds=seconds)


def cases(machine: Machine) -> Iterator[Callable[[], Result]]:
    for how in STATUSES:
        yield partial(check, machine, how)
