"""What the shim adds to a PyTorch training step.

A plain and a preloaded process take turns, so drift meets both. Two processes differ by chance too,
so the noise comes from the spread between fresh pairs, and not from the steps within one.
"""

from __future__ import annotations

import math
import statistics
import time
from functools import partial
from typing import Callable, Iterator, Sequence

from jobs import JobError
from machine import Machine, program
from results import Result, not_run
from trainers import NO_TORCH

GOAL = 0.5  # percent
# Student's t for a 95% interval, by the number of pairs.
STUDENT = {2: 12.71, 3: 4.30, 4: 3.18, 5: 2.78, 6: 2.57, 7: 2.45, 8: 2.36}
SECONDS = 60  # after which no further pair starts


def time_pair(machine: Machine, shim_first: bool) -> tuple[float, float]:
    """The seconds for a step without and with the shim: each the median of its turns' means."""
    assert machine.torch_python is not None
    turns = 2 if machine.simulated else 12
    argv = program("timed_steps", python=machine.torch_python)
    order = [shim_first, not shim_first]
    jobs = {shim: machine.start(argv, shim) for shim in order}
    for job in jobs.values():
        job.report()
    if machine.ledger(jobs[True])["live_bytes"] == 0:
        raise JobError("the shim saw none of the job's memory")
    means: dict[bool, list[float]] = {False: [], True: []}
    for _ in range(turns):
        for shim in order:
            jobs[shim].proceed()
            means[shim].append(statistics.mean(jobs[shim].report()))
        order.reverse()
    machine.clear()
    return statistics.median(means[False]), statistics.median(means[True])


def judge(name: str, pairs: Sequence[tuple[float, float]]) -> Result:
    """Passes or fails only if the whole interval lies on one side of the goal."""
    percents = [100 * (shim / plain - 1) for plain, shim in pairs]
    mean = statistics.mean(percents)
    noise = STUDENT[len(pairs)] * statistics.stdev(percents) / math.sqrt(len(pairs))
    step = statistics.median(plain for plain, _ in pairs)
    detail = (
        f"{mean:+.2f}% +/- {noise:.2f}% (95%, {len(pairs)} pairs) "
        f"on a step of {step * 1e3:.1f} ms; the goal is {GOAL}%"
    )
    data = {"percent": mean, "noise_percent": noise, "pairs": list(pairs)}
    if mean + noise <= GOAL:
        return Result(name, "pass", detail, data)
    if mean - noise > GOAL:
        return Result(name, "fail", detail, data)
    return Result(name, "answer", f"{detail}; too noisy to tell", data)


def check(machine: Machine, name: str) -> Result:
    if machine.torch_python is None:
        return not_run(name, NO_TORCH)
    deadline = time.monotonic() + (0 if machine.simulated else SECONDS)
    pairs: list[tuple[float, float]] = []
    while len(pairs) < min(STUDENT) or (len(pairs) < max(STUDENT) and time.monotonic() < deadline):
        pairs.append(time_pair(machine, shim_first=len(pairs) % 2 == 1))
    result = judge(name, pairs)
    if machine.simulated:
        result.status = "answer"
        result.detail += "; not judged, as the simulator runs no kernels"
    return result


def cases(machine: Machine) -> Iterator[Callable[[], Result]]:
    yield partial(check, machine, "training step")
