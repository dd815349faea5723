"""What the benchmarks share. Each reports ratios of things measured side by side."""

import statistics
import subprocess
import time
from typing import NamedTuple


class Row(NamedTuple):
    what: str
    ratio: float
    goal: float  # the most that the ratio should be
    detail: str


def seconds_of(argv, env):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    started = time.perf_counter()
    subprocess.run([str(word) for word in argv], env=env, check=True, **quiet)
    return time.perf_counter() - started


def side_by_side(rounds, *measures):
    """The median of each measure. They take turns, so that noise falls on all alike."""
    samples = [[measure() for measure in measures] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*samples)]
