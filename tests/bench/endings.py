"""Ends real PyTorch jobs on the simulated driver, and times their memory's return.

scripts/endings.sh starts this; docs/endings.md explains the table.
"""

from __future__ import annotations

import argparse
import json
import os
import signal
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Iterator, NamedTuple

from lab import CUDACLEAN, GIB, Lab

PROGRAM = Path(__file__).with_name("endings_jobs.py")
JOBS = {
    "DataLoader": ["loader"],
    "DataLoader, blocked": ["loader", "blocked"],
    "Pool": ["pool"],
    "ProcessPoolExecutor": ["executor"],
    "mp.spawn": ["spawn"],
    "mp.spawn, blocked": ["spawn", "blocked"],
    "torchrun": ["torchrun"],
    "torchrun, blocked": ["torchrun", "blocked"],
}
SIGNALS = ("INT", "TERM", "KILL")
WRAPPERS = {
    "none": [],
    "tini": ["tini", "-s", "-g", "--"],
    "timeout": ["timeout", "-k", "10", "1h"],
    "cudaclean": [],
}
HEADINGS = {"none": "No tool", "tini": "`tini -s -g`", "timeout": "`timeout`"}
WINDOW = 30.0  # seconds; longer than two grace periods
START_PATIENCE = 300

# Starting a job takes the processors, and waiting for its end does not.
CORES = len(os.sched_getaffinity(0))
starting = threading.Semaphore(CORES)


class Cell(NamedTuple):
    job: str
    how: str
    tool: str

    def __str__(self) -> str:
        return " / ".join(self)


def cells_of(tools: list[str]) -> list[Cell]:
    return [Cell(job, how, tool) for tool in tools for job in JOBS for how in SIGNALS]


def command(cell: Cell, python: str) -> list[object]:
    words = JOBS[cell.job]
    launcher = []
    if words[0] == "torchrun":
        launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
        launcher.append("--nproc-per-node=2")
    supervised = (cell.tool, cell.how) == ("cudaclean", "INT")
    wrapper = [CUDACLEAN, "run", "--"] if supervised else WRAPPERS[cell.tool]
    return [*wrapper, python, *launcher, PROGRAM, *words]


def measure(cell: Cell, python: str, window: float) -> float | None:
    """Seconds from the signal until the GPU is empty; None if the window ends first."""
    owners = 2 if JOBS[cell.job][0] in ("spawn", "torchrun") else 1
    preload = cell.tool == "cudaclean" and cell.how != "INT"
    with tempfile.TemporaryDirectory(prefix="cudaclean-endings-") as folder:
        lab = Lab(Path(folder), [GIB])
        settings = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": 1, "TMPDIR": folder}
        settings["PYTHONDONTWRITEBYTECODE"] = None  # or every import compiles PyTorch anew
        try:
            with starting:
                job = lab.start(command(cell, python), shim=preload, frameworks=True, **settings)
                for _ in range(owners):
                    job.line(START_PATIENCE)
            time.sleep(0.5)  # a blocked job says that it is ready just before it blocks
            if len(lab.sim.used_by_pid()) != owners or job.poll() is not None:
                raise RuntimeError(f"{cell} does not hold the GPU: {job.messages()}")
            sent = time.monotonic()
            job.send_signal(signal.Signals["SIG" + cell.how])
            while lab.sim.used() > 0:
                if time.monotonic() - sent > window:
                    return None
                time.sleep(0.05)
            return time.monotonic() - sent
        finally:
            lab.close()


def measure_all(
    cells: list[Cell], python: str, window: float = WINDOW
) -> Iterator[tuple[Cell, float | None]]:
    with ThreadPoolExecutor(CORES + 10) as threads:
        yield from zip(cells, threads.map(lambda cell: measure(cell, python, window), cells))


def show(seconds: float | None) -> str:
    return "**stays**" if seconds is None else f"{seconds:.1f} s"


def table(results: dict[str, float | None], tools: list[str]) -> str:
    rows = [["Job", "Signal", *(HEADINGS.get(tool, tool) for tool in tools)]]
    rows.append(["---"] * len(rows[0]))
    for job in JOBS:
        for how in SIGNALS:
            rows.append([job, how, *(show(results[str(Cell(job, how, t))]) for t in tools)])
    columns = [[results[str(cell)] for cell in cells_of([tool])] for tool in tools]
    totals = (f"{len(column) - column.count(None)} of {len(column)}" for column in columns)
    rows.append(["Memory came back", "", *totals])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main() -> int:
    parser = argparse.ArgumentParser(prog="endings.sh")
    parser.add_argument("--python", required=True)
    parser.add_argument("--tool", action="append", choices=WRAPPERS)
    parser.add_argument("--results", type=Path)
    arguments = parser.parse_args()
    # In the background, an ignored interrupt would be passed on to every job.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))

    tools, file = arguments.tool or list(WRAPPERS), arguments.results
    results = json.loads(file.read_text()) if file and file.exists() else {}
    missing = [cell for cell in cells_of(tools) if str(cell) not in results]
    for cell, seconds in measure_all(missing, arguments.python):
        print(f"{cell}: {show(seconds)}", file=sys.stderr)
        results[str(cell)] = seconds
        if file:
            file.write_text(json.dumps(results, indent=1) + "\n")
    print(f"Time until the memory is back, waiting up to {WINDOW:.0f} s (simulated driver)\n")
    print(table(results, tools))
    ours = cells_of([tool for tool in tools if tool == "cudaclean"])
    return int(any(results[str(cell)] is None for cell in ours))


if __name__ == "__main__":
    sys.exit(main())
