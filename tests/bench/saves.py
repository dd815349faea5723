"""Signals real training jobs that save on a signal, and compares the checkpoints that they leave.

scripts/endings.sh --saves starts this; docs/internals/endings.md explains the table.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from endings import (
    CORES,
    OUR_WINDOW,
    OWN_NETWORK,
    START_PATIENCE,
    TORCHRUN,
    starting,
    time_until_empty,
)
from lab import CUDACLEAN, GIB, Lab, wait_until

PROGRAM = Path(__file__).with_name("saves_jobs.py")
# Each job's arguments to Python, and its number of ranks.
JOBS = {
    "PyTorch, DataLoader": ([PROGRAM, "plain"], 1),
    "Lightning": ([PROGRAM, "lightning"], 1),
    "Trainer, torchrun": ([*TORCHRUN, PROGRAM, "trainer"], 2),
}
TOOLS = {"none": "No tool", "preload": "Preload", "run": "`run`"}
WINDOW = {"none": 45.0, "preload": OUR_WINDOW, "run": OUR_WINDOW}  # seconds


class Cell(NamedTuple):
    job: str
    how: str
    target: str  # "top" or "group"
    tool: str


class Result(NamedTuple):
    step: int | None  # of the newest checkpoint; None if any does not load
    seconds: float | None  # until the memory was back

    def __str__(self) -> str:
        step = "**unreadable**" if self.step is None else f"step {self.step}"
        return f"{step}, " + ("**stays**" if self.seconds is None else f"{self.seconds:.0f} s")

    def is_as_good_as(self, plain: Result) -> bool:
        return None not in self and self.step >= (plain.step or 0)


def measure(cell: Cell, python: str) -> Result:
    words, ranks = JOBS[cell.job]
    with tempfile.TemporaryDirectory(prefix="saves-") as name:
        folder = Path(name)
        with contextlib.closing(Lab(folder, [GIB, GIB])) as lab:
            settings = {"frameworks": True, "OMP_NUM_THREADS": 1, "PYTHONDONTWRITEBYTECODE": None}
            settings.update(GLOO_SOCKET_IFNAME="lo", TMPDIR=folder, HOME=folder)
            run = [CUDACLEAN, "run", "--"] * (cell.tool == "run")
            (ready := folder / "ready").touch()
            with starting:
                job = lab.start(
                    [*OWN_NETWORK, *run, python, *words],
                    popen={"stdout": subprocess.DEVNULL},
                    shim=cell.tool == "preload",
                    **settings,
                )
                wait_until(
                    lambda: len(ready.read_text().split()) == ranks or job.poll() is not None,
                    START_PATIENCE,
                )
            if job.poll() is not None or lab.sim.used() == 0:
                raise RuntimeError(f"{cell} does not hold the GPU: {job.messages()}")
            (os.killpg if cell.target == "group" else os.kill)(
                job.pid, signal.Signals["SIG" + cell.how]
            )
            (folder / "signalled").touch()
            seconds = time_until_empty(lab, time.monotonic(), WINDOW[cell.tool])
            time.sleep(2)  # for any harm that workers with no memory may yet do
            with starting:
                loaded = lab.run([python, PROGRAM, "load"], START_PATIENCE, shim=False, **settings)
            return Result(int(loaded.stdout) if loaded.returncode == 0 else None, seconds)


def measure_all(rows: list[tuple[str, str, str]], python: str) -> list[list[Result]]:
    """For each row, the result with each of TOOLS."""
    with ThreadPoolExecutor(CORES + 6) as threads:
        cells = [[threads.submit(measure, Cell(*row, t), python) for t in TOOLS] for row in rows]
        return [[cell.result() for cell in row] for row in cells]


def main() -> int:
    parser = argparse.ArgumentParser(prog="endings.sh --saves")
    parser.add_argument("--python", required=True)
    python = parser.parse_args().python
    # In the background, an ignored interrupt would be passed on to every job.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    signals, targets = ("INT", "TERM", "KILL"), ("top", "group")
    rows = [(job, how, target) for job in JOBS for how in signals for target in targets]
    results = measure_all(rows, python)
    print("The newest checkpoint, and the time until the memory is back (simulated driver)\n")
    headings = ["Job", "Signal", "Sent to", *TOOLS.values()]
    for cells in [headings, ["---"] * len(headings), *([*a, *b] for a, b in zip(rows, results))]:
        print(f"| {' | '.join(map(str, cells))} |")
    return int(not all(one.is_as_good_as(plain) for plain, *ours in results for one in ours))


if __name__ == "__main__":
    sys.exit(main())
