"""Ends real PyTorch jobs and launchers on the simulated driver, and times their memory's return.

scripts/endings.sh starts this; docs/internals/endings.md explains the tables.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Iterator, NamedTuple, Union

from lab import CUDACLEAN, GIB, Job, Lab, wait_until
from launchers import LAUNCHERS, command_of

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
TORCHRUN = [
    "-m",
    "torch.distributed.run",
    "--standalone",
    "--local-addr=127.0.0.1",
    "--nproc-per-node=2",
]
TOOLS = ("none", "tini", "timeout", "cudaclean")
WRAPPERS = {
    "tini": ["tini", "-s", "-g", "--"],
    "timeout": ["timeout", "-k", "10", "1h"],
    "run": [CUDACLEAN, "run", "--"],
    "run --grace": [CUDACLEAN, "run", "--grace", "10s", "--"],
}
HEADINGS = {
    "none": "No tool",
    "tini": "`tini -s -g`",
    "timeout": "`timeout`",
    "preload": "Preload",
    "run": "`run`",
    "reap": "No tool, then `reap`",
}
# A network of its own, with only loopback: launchers choose fixed ports, and listen everywhere.
OWN_NETWORK = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
WINDOW = 30.0  # seconds; longer than two grace periods
OUR_WINDOW = 150.0  # a worker that is handling a signal has two minutes
QUIET = 1.0  # no job starts in this time after a signal, as that would delay a quick end
BEFORE_REAP = 2.0
START_PATIENCE = 300

# Starting a job takes the processors, and waiting for its end does not.
CORES = len(os.sched_getaffinity(0))
starting, timing = threading.Semaphore(CORES), threading.Lock()

# Seconds until the GPU was empty, or the way to call reap that emptied it; None if it stayed.
Result = Union[float, str, None]


class Cell(NamedTuple):
    job: str
    how: str
    tool: str

    def __str__(self) -> str:
        return " / ".join(self)

    def means(self) -> str:
        """The first table has one column for both ways to use cudaclean."""
        if self.tool != "cudaclean":
            return self.tool
        return "run --grace" if self.how == "INT" else "preload"

    def is_ours(self) -> bool:
        return self.tool in ("cudaclean", "preload", "run", "reap")


class Table(NamedTuple):
    title: str
    jobs: list[str]
    signals: list[str]
    tools: list[str]

    def cells(self, tools: list[str] | None = None) -> list[Cell]:
        tools = tools or self.tools
        return [Cell(job, how, tool) for tool in tools for job in self.jobs for how in self.signals]


def tables_of(tools: list[str]) -> list[Table]:
    columns = ["none"] * ("none" in tools) + ["preload", "run", "reap"] * ("cudaclean" in tools)
    return [
        Table("Job", list(JOBS), ["INT", "TERM", "KILL"], tools),
        Table("Launcher", list(LAUNCHERS), ["TERM", "KILL"], columns),
    ]


def command_and_owners(job: str, python: str) -> tuple[list[str], int]:
    if job in LAUNCHERS:
        return command_of(job, python), LAUNCHERS[job][1]
    words = JOBS[job]
    launcher = TORCHRUN if words[0] == "torchrun" else []
    return [python, *launcher, str(PROGRAM), *words], 2 if words[0] in ("spawn", "torchrun") else 1


def start(lab: Lab, cell: Cell, python: str) -> Job:
    command, owners = command_and_owners(cell.job, python)
    settings = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": 1}
    settings.update(TMPDIR=lab.folder, HOME=lab.folder)
    settings["PYTHONDONTWRITEBYTECODE"] = None  # or every import compiles PyTorch anew
    ready = lab.folder / "ready"
    ready.touch()
    with starting:
        job = lab.start(
            [*OWN_NETWORK, *WRAPPERS.get(cell.means(), []), *command],
            popen={"stdout": subprocess.DEVNULL},
            shim=cell.means() == "preload",
            frameworks=True,
            **settings,
        )
        wait_until(
            lambda: len(ready.read_text().split()) == owners or job.poll() is not None,
            START_PATIENCE,
        )
    time.sleep(0.5)  # a blocked job says that it is ready just before it blocks
    if len(lab.sim.used_by_pid()) != owners or job.poll() is not None:
        raise RuntimeError(f"{cell} does not hold the GPU: {job.messages()}")
    return job


def time_until_empty(lab: Lab, since: float, window: float) -> float | None:
    while lab.sim.used() > 0:
        if time.monotonic() - since > window:
            return None
        time.sleep(0.02)
    return time.monotonic() - since


def time_the_end(lab: Lab, job: Job, how: signal.Signals, window: float) -> float | None:
    with timing, contextlib.ExitStack() as processors:
        for _ in range(CORES):
            processors.enter_context(starting)
        sent = time.monotonic()
        job.send_signal(how)
        time_until_empty(lab, sent, QUIET)
    return time_until_empty(lab, sent, window)


def reap(lab: Lab) -> str | None:
    """As a user would: `reap --yes`, and then the one command that it prints."""
    if time_until_empty(lab, time.monotonic(), BEFORE_REAP) is not None:
        return "not needed"
    said = lab.cudaclean("reap", "--yes").stdout
    if lab.sim.used() == 0:
        return "`--yes`"
    if advice := re.search(r"cudaclean (reap --yes --pid \S+)", said):
        lab.cudaclean(*advice[1].split())
    return "`--pid`" if lab.sim.used() == 0 else None


def measure(cell: Cell, python: str, window: float) -> Result:
    with tempfile.TemporaryDirectory(prefix="endings-") as folder:
        lab = Lab(Path(folder), [GIB, GIB])
        try:
            job, how = start(lab, cell, python), signal.Signals["SIG" + cell.how]
            if cell.tool != "reap":
                return time_the_end(lab, job, how, OUR_WINDOW if cell.is_ours() else window)
            job.send_signal(how)
            with contextlib.suppress(subprocess.TimeoutExpired):
                job.wait(window)
            return reap(lab)
        finally:
            lab.close()


def measure_all(
    cells: list[Cell], python: str, window: float = WINDOW
) -> Iterator[tuple[Cell, Result]]:
    with ThreadPoolExecutor(CORES + 10) as threads:
        yield from zip(cells, threads.map(lambda cell: measure(cell, python, window), cells))


def show(result: Result) -> str:
    return f"{result:.1f} s" if isinstance(result, float) else result or "**stays**"


def render(table: Table, results: dict[str, Result]) -> str:
    rows = [[table.title, "Signal", *(HEADINGS.get(tool, tool) for tool in table.tools)]]
    rows.append(["---"] * len(rows[0]))
    for job in table.jobs:
        for how in table.signals:
            rows.append([job, how, *(show(results[str(Cell(job, how, t))]) for t in table.tools)])
    columns = [[results[str(cell)] for cell in table.cells([tool])] for tool in table.tools]
    totals = (f"{len(column) - column.count(None)} of {len(column)}" for column in columns)
    rows.append(["Memory came back", "", *totals])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main() -> int:
    parser = argparse.ArgumentParser(prog="endings.sh")
    parser.add_argument("--python", required=True)
    parser.add_argument("--tool", action="append", choices=TOOLS)
    parser.add_argument("--results", type=Path)
    arguments = parser.parse_args()
    # In the background, an ignored interrupt would be passed on to every job.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))

    tables = [table for table in tables_of(arguments.tool or list(TOOLS)) if table.tools]
    cells, file = [cell for table in tables for cell in table.cells()], arguments.results
    results = json.loads(file.read_text()) if file and file.exists() else {}
    missing = [cell for cell in cells if str(cell) not in results]
    for cell, result in measure_all(missing, arguments.python):
        print(f"{cell}: {show(result)}", file=sys.stderr)
        results[str(cell)] = result
        if file:
            file.write_text(json.dumps(results, indent=1) + "\n")
    print("Time until the memory is back (simulated driver)")
    for table in tables:
        print("\n" + render(table, results))
    return int(any(results[str(cell)] is None for cell in cells if cell.is_ours()))


if __name__ == "__main__":
    sys.exit(main())
