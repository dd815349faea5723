"""Runs the modules of checks/ on one GPU. scripts/gpu-acceptance.sh starts this.

A module has `cases(machine)`, which yields each case as a partial whose last argument is its name,
and which returns a Result. Each starts on an idle GPU, and whatever it started is ended after it.
"""

from __future__ import annotations

import argparse
import importlib
import pkgutil
import signal
import sys
import time
from functools import partial
from pathlib import Path
from typing import Iterator

from machine import SIMULATED_GPUS, Machine, NoGpu, clean_up_on_signals
from results import Result
from visit import Visit

# A visit may be cut short, so the open questions come first and what is slow comes last.
FIRST = ["record", "mappings", "lookup", "forked_child", "release", "ending", "limit", "kill"]
LAST = ["frameworks", "overhead"]
MODULES = {m.name for m in pkgutil.iter_modules([str(Path(__file__).parent / "checks")])}
CHECKS = [*FIRST, *sorted(MODULES - {*FIRST, *LAST}), *LAST]
NO_GPU = 77


def out_of_time(*_: object) -> None:
    raise TimeoutError("the run's time is spent; see --seconds and --only")


def attempt(case: partial[Result], deadline: float) -> Result:
    try:
        if time.monotonic() >= deadline:
            out_of_time()
        signal.alarm(int(deadline - time.monotonic()) + 1)
        return case()
    except Exception as error:
        return Result(case.args[-1], "fail", f"{type(error).__name__}: {error}")
    finally:
        signal.alarm(0)


def chosen_cases(machine: Machine, only: list[str]) -> Iterator[tuple[str, partial[Result]]]:
    for check in CHECKS:
        for case in importlib.import_module(f"checks.{check}").cases(machine):
            if {check, f"{check}:{case.args[-1]}"} & set(only):
                yield check, case


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="gpu-acceptance.sh")
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--simulated", action="store_true")
    parser.add_argument("--probe", action="store_true", help="only look for a GPU")
    parser.add_argument("--only", action="append", default=[])
    parser.add_argument("--out", type=Path, default=Path("acceptance-results"))
    parser.add_argument("--json", type=Path)
    parser.add_argument("--seconds", type=int, default=540)
    arguments = parser.parse_args()
    for word in arguments.only:
        if word.partition(":")[0] not in CHECKS:
            parser.error(f"--only {word}: the checks are {', '.join(CHECKS)}")
    return arguments


def run(machine: Machine, arguments: argparse.Namespace) -> int:
    cases = list(chosen_cases(machine, arguments.only or CHECKS))
    known = {word for check, case in cases for word in (check, f"{check}:{case.args[-1]}")}
    if unknown := set(arguments.only) - known:
        print(f"gpu-acceptance.sh: there is no case {', '.join(sorted(unknown))}", file=sys.stderr)
        return 2
    deadline = time.monotonic() + arguments.seconds
    signal.signal(signal.SIGALRM, out_of_time)
    visit = Visit(machine, arguments.out, arguments.json)
    for check, case in cases:
        machine.logs = visit.begin(check, case.args[-1])
        visit.add(attempt(case, deadline))
        machine.clear()
    return 0 if visit.finish() else 1


def main() -> int:
    arguments = parse_arguments()
    clean_up_on_signals()
    try:
        with Machine(arguments.build, SIMULATED_GPUS if arguments.simulated else None) as machine:
            return 0 if arguments.probe else run(machine, arguments)
    except NoGpu as error:
        print(f"No usable GPU ({error}). To test the checks: --simulated", file=sys.stderr)
        return NO_GPU
    except OSError as error:
        print(f"gpu-acceptance.sh: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
