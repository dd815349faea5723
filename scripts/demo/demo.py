"""Kills a training job without and then with cudaclean. scripts/demo.sh starts this."""

from __future__ import annotations

import argparse
import re
import signal
import sys
import textwrap
import time
from pathlib import Path

from jobs import Job, JobError
from machine import MIB, SIMULATED_GPUS, Machine, NoGpu, clean_up_on_signals
from results import mib

HERE = Path(__file__).resolve().parent
MOST_LINES = 25  # of the inspector's; a real model allocates in dozens of places


class Demo:
    def __init__(self, machine: Machine, torch: bool) -> None:
        self.machine = machine
        # A DataLoader's workers look for their parent every 5 seconds, and must get their chance.
        self.patience = 8 if torch else 1
        self.killed = 0.0  # when the latest job was
        # One run fits, and two do not.
        size = machine.free() * 6 // 10 // (8 * MIB) * (8 * MIB)
        self.argv = [sys.executable, HERE / ("train_torch.py" if torch else "train.py"), size]

    def start(self, shim: bool) -> Job:
        # The workers are left alive, to show that the memory does not wait for them.
        return self.machine.start(self.argv, shim, CUDACLEAN_ORPHANS="report")

    def train_and_kill(self, shim: bool) -> tuple[Job, float | None]:
        job = self.start(shim)
        for _ in range(3):
            print(f"  {job.line()}")
        print(f"  The job (pid {job.pid}) holds {mib(self.machine.taken())}.")
        print(f"  $ kill -KILL {job.pid}")
        _, self.killed = job.end(signal.SIGKILL)
        seconds = self.machine.time_until_back(self.killed, 10 if shim else self.patience)
        if seconds is None:
            print(f"  {mib(self.machine.taken())} is still taken after {self.patience} s.")
        else:
            print(f"  The memory is back after {seconds * 1e3:.1f} ms ({self.machine.describe()}).")
        print(f"  {len(job.living())} forked workers are still alive.")
        return job, seconds

    def next_run_starts(self, shim: bool) -> bool:
        job = self.start(shim)
        try:
            print(f"  The next run starts: {job.line()}")
        except JobError:
            error = re.search(r"(?i).*out.of.memory", job.messages())
            if error is None:
                raise
            print(f"  The next run fails: {error[0]}")
            return False
        return True

    def without_cudaclean(self) -> bool:
        print("\n1. Without cudaclean")
        _, seconds = self.train_and_kill(shim=False)
        started = self.next_run_starts(shim=False)
        if self.machine.clear() and seconds is None:
            waited = time.monotonic() - self.killed
            print(f"  The demo kills those workers: the memory is back after {waited:.1f} s.")
        return seconds is None and not started

    def with_cudaclean(self) -> bool:
        print(f"\n2. With LD_PRELOAD={self.machine.shim}")
        job, seconds = self.train_and_kill(shim=True)
        workers = job.living()
        print(f"  $ cudaclean-inspect --pid {job.pid}")
        lines = self.machine.inspect("--pid", job.pid).splitlines()
        more = [f"({len(lines) - MOST_LINES} more lines)"] * (len(lines) > MOST_LINES)
        print(textwrap.indent("\n".join(lines[:MOST_LINES] + more), "    "), end="\n\n")
        return self.next_run_starts(shim=True) and seconds is not None and bool(workers)


def open_machine(build: Path, simulated: bool) -> Machine:
    if not simulated:
        try:
            machine = Machine(build, simulated=None)
            print(f"Using a GPU, measured by NVML: {machine.describe()}.")
            return machine
        except NoGpu:
            print("No usable GPU was found.")
    print("Using the simulated driver: it holds memory, and its kernels compute nothing.")
    return Machine(build, SIMULATED_GPUS)


def main() -> int:
    parser = argparse.ArgumentParser(prog="demo.sh")
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--torch", action="store_true")
    parser.add_argument("--simulated", action="store_true")
    arguments = parser.parse_args()
    clean_up_on_signals()
    try:
        with open_machine(arguments.build, arguments.simulated) as machine:
            demo = Demo(machine, arguments.torch)
            fault_shown, cured = demo.without_cudaclean(), demo.with_cudaclean()
    except JobError as error:
        print(f"demo.sh: {error}", file=sys.stderr)
        return 2
    if not fault_shown:
        print("demo.sh: the fault did not show without cudaclean.", file=sys.stderr)
    if not cured:
        print("demo.sh: cudaclean did not free the memory of living workers.", file=sys.stderr)
    return 0 if fault_shown and cured else 1


if __name__ == "__main__":
    sys.exit(main())
