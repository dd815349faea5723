"""What the benchmarks share. Each reports ratios of things measured side by side."""

import statistics
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

from lab import BUILD

BENCH = BUILD / "bench"
PROGRAMS = Path(__file__).resolve().parent / "programs"
RELEASED = BUILD / "released/build"  # of release 0.1
NULL_DRIVER = {"LD_LIBRARY_PATH": BENCH}


class Row(NamedTuple):
    what: str
    ratio: float
    goal: "float | None"  # the most that the ratio should be
    detail: str


def output_of(lab, argv, **settings):
    result = lab.run(argv, **settings)
    assert result.returncode == 0, result.stderr
    return result.stdout


def seconds_of(argv, env):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    started = time.perf_counter()
    subprocess.run([str(word) for word in argv], env=env, check=True, **quiet)
    return time.perf_counter() - started


def side_by_side(rounds, *measures):
    """The median of each measure. They take turns, so that noise falls on all alike."""
    samples = [[measure() for measure in measures] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*samples)]
