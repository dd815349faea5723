"""Runs the modules of checks/ on one GPU. scripts/gpu-acceptance.sh starts this.

A module has `cases(machine)`, which yields functions that take nothing and return a Result. Each
starts on an idle GPU, and whatever it started is ended after it.
"""

from __future__ import annotations

import argparse
import dataclasses
import importlib
import json
import os
import pkgutil
import platform
import signal
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Callable, Iterator

from machine import Machine, NoGpu, clean_up_on_signals
from results import Result

CHECKS = sorted(m.name for m in pkgutil.iter_modules([str(Path(__file__).parent / "checks")]))
NO_GPU = 77
BUDGET = 450  # seconds, which leaves time to clean up within 8 minutes


def out_of_time(*_: object) -> None:
    raise TimeoutError(f"the run's {BUDGET} seconds are spent")


def attempt(case: Callable[[], Result], deadline: float) -> Result:
    try:
        if time.monotonic() >= deadline:
            out_of_time()
        signal.alarm(int(deadline - time.monotonic()) + 1)
        return case()
    except Exception as error:
        name = " ".join(w for w in getattr(case, "args", ()) if isinstance(w, str))
        return Result(name or "error", "fail", f"{type(error).__name__}: {error}")
    finally:
        signal.alarm(0)


def run_checks(machine: Machine, names: list[str]) -> Iterator[tuple[str, Result]]:
    deadline = time.monotonic() + BUDGET
    signal.signal(signal.SIGALRM, out_of_time)
    for name in names:
        for case in importlib.import_module(f"checks.{name}").cases(machine):
            yield name, attempt(case, deadline)
            machine.clear()


def find_torch(simulated: bool) -> str | None:
    named = os.environ.get("CUDACLEAN_TEST_TORCH_PYTHON")
    # On hardware PyTorch is required: if it is missing, its checks fail.
    return named if simulated else named or sys.executable


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="gpu-acceptance.sh")
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--simulated", action="store_true")
    parser.add_argument("--probe", action="store_true", help="only look for a GPU")
    parser.add_argument("--only", action="append", choices=CHECKS)
    parser.add_argument("--json", type=Path)
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    clean_up_on_signals()
    try:
        machine = Machine(arguments.build, arguments.simulated, find_torch(arguments.simulated))
    except NoGpu as error:
        print(f"No usable GPU ({error}). To test the checks: --simulated", file=sys.stderr)
        return NO_GPU
    rows = []
    with machine:
        if arguments.probe:
            return 0
        device = machine.describe()
        print(f"On: {device}\n\n{'CHECK':<20}{'CASE':<28}{'RESULT':<9}DETAIL")
        for check, result in run_checks(machine, arguments.only or CHECKS):
            detail = " ".join(result.detail.split())
            print(f"{check:<20}{result.name:<28}{result.status:<9}{detail}", flush=True)
            rows.append({"check": check, **dataclasses.asdict(result)})
    counts = Counter(row["status"] for row in rows)
    print(f"\n{', '.join(f'{n} {status}' for status, n in sorted(counts.items()))} ({device})")
    if arguments.json:
        about = {"device": device, "simulated": machine.simulated, "system": platform.platform()}
        arguments.json.write_text(json.dumps({**about, "results": rows}, indent=1) + "\n")
    return 1 if counts["fail"] else 0


if __name__ == "__main__":
    sys.exit(main())
