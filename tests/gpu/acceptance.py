"""Runs the parts of GPU acceptance, each within its time. scripts/gpu-acceptance.sh starts this.

This process never calls the driver or NVML, so nothing on the GPU can keep it from saving results.
"""

from __future__ import annotations

import argparse
import contextlib
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path
from typing import Callable, Iterator

from machine import NoGpu
from parts import CHECKS, PART_SECONDS, PARTS, Case, cases_of
from results import Result, not_run
from runner import Crashed, GaveUp, Runner
from visit import JsonCopy, Visit

FAILED, BAD_USAGE, OUT_OF_TIME, NO_GPU = 1, 2, 3, 77


class Clock:
    """Tells when a part must stop: at its deadline, or on a signal."""

    def __init__(self) -> None:
        self.signal: signal.Signals | None = None
        self._deadline = float("inf")
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._note_signal)

    def _note_signal(self, number: int, _: object) -> None:
        self.signal = signal.Signals(number)

    def allow(self, seconds: float) -> None:
        self._deadline = time.monotonic() + seconds

    def is_up(self) -> bool:
        return self.signal is not None or time.monotonic() >= self._deadline

    def up_or_after(self, seconds: float) -> Callable[[], bool]:
        end = time.monotonic() + seconds
        return lambda: self.is_up() or time.monotonic() >= end

    def reason(self) -> str:
        return f"the run got {self.signal.name}" if self.signal else "the part's time was spent"


@contextlib.contextmanager
def new_runner(arguments: argparse.Namespace) -> Iterator[tuple[Runner, Path]]:
    """With the folder for its logs."""
    folder = Path(tempfile.mkdtemp(prefix="cudaclean-"))
    runner = Runner(arguments.build, arguments.simulated, folder, folder / "logs/runner.err")
    try:
        yield runner, folder / "logs"
    finally:
        runner.end()
        shutil.rmtree(folder, ignore_errors=True)


def run_case(runner: Runner, visit: Visit, clock: Clock, case: Case, seconds: int) -> None:
    """A runner that hangs or crashes is ended, and the next case gets a new one."""
    enough = clock.up_or_after(seconds)
    try:
        visit.add(case, runner.run(case, visit.begin(case), enough))
        runner.settle(clock.up_or_after(seconds))
    except (GaveUp, Crashed) as error:
        if isinstance(error, Crashed):
            result = Result(case.name, "fail", str(error))
        elif clock.is_up():
            result = not_run(case.name, f"cut off, as {clock.reason()}")
        else:
            result = Result(case.name, "fail", f"it hung, and was ended after {seconds} s")
        if case in visit.waiting:
            visit.add(case, result)
            if result.status == "not-run":
                raise
        runner.end()


def run_cases(runner: Runner, visit: Visit, clock: Clock, case_seconds: int | None) -> None:
    visit.describe(**runner.start(clock.is_up))
    visit.print_heading()
    for case in list(visit.waiting):
        if clock.is_up():
            raise GaveUp
        if not runner.running:
            try:
                runner.start(clock.is_up)
            except NoGpu as error:
                raise Crashed(f"the GPU is no longer usable: {error}") from None
        run_case(runner, visit, clock, case, case_seconds or case.seconds)


def run_part(
    part: str, cases: list[Case], arguments: argparse.Namespace, clock: Clock, copy: JsonCopy
) -> int:
    clock.allow(arguments.seconds)
    with new_runner(arguments) as (runner, logs):
        visit = Visit(part, cases, arguments.out, logs, copy)
        visit.describe(simulated=arguments.simulated)
        status = 0
        try:
            run_cases(runner, visit, clock, arguments.case_seconds)
        except NoGpu as error:
            visit.stop(f"no usable GPU: {error}")
            raise
        except Crashed as error:
            visit.stop(str(error))
            print(f"gpu-acceptance.sh: {error}", file=sys.stderr)
            status = FAILED
        except GaveUp:
            visit.stop(clock.reason())
            status = OUT_OF_TIME
        visit.print_summary()
        return FAILED if visit.failed() else status


def parse_arguments() -> tuple[argparse.Namespace, dict[str, list[Case]]]:
    """With the cases of each part to run. Those of --only make a part of that name."""
    parser = argparse.ArgumentParser(prog="gpu-acceptance.sh")
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--simulated", action="store_true")
    parser.add_argument("--probe", action="store_true", help="only look for a GPU")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--part", action="append", choices=PARTS)
    choice.add_argument("--only", action="append")
    parser.add_argument("--out", type=Path, default=Path("acceptance-results"))
    parser.add_argument("--json", type=Path)
    parser.add_argument("--seconds", type=int, default=PART_SECONDS)
    parser.add_argument("--case-seconds", type=int)
    arguments = parser.parse_args()
    if arguments.seconds <= 0 or (arguments.case_seconds or 0) < 0:
        parser.error("a number of seconds must be above 0")
    if not arguments.only:
        return arguments, {part: cases_of(PARTS[part]) for part in arguments.part or PARTS}
    cases = [case for case in cases_of(CHECKS) if {case.check, str(case)} & set(arguments.only)]
    for word in arguments.only:
        if not any(word in (case.check, str(case)) for case in cases):
            parser.error(f"there is no case {word}; the checks are {', '.join(CHECKS)}")
    return arguments, {"only": cases}


def probe(arguments: argparse.Namespace, clock: Clock) -> None:
    clock.allow(arguments.seconds)
    with new_runner(arguments) as (runner, _):
        try:
            runner.start(clock.is_up)
        except (GaveUp, Crashed) as error:
            raise NoGpu(str(error) or clock.reason()) from None


def main() -> int:
    arguments, parts = parse_arguments()
    clock, copy = Clock(), JsonCopy(arguments.json)
    statuses = {0}
    try:
        if arguments.probe:
            probe(arguments, clock)
            return 0
        for part, cases in parts.items():
            statuses.add(run_part(part, cases, arguments, clock, copy))
            if clock.signal:
                return 128 + clock.signal
    except NoGpu as error:
        print(f"No usable GPU ({error}). To test the checks: --simulated", file=sys.stderr)
        return NO_GPU
    except OSError as error:
        print(f"gpu-acceptance.sh: {error}", file=sys.stderr)
        return BAD_USAGE
    return FAILED if FAILED in statuses else max(statuses)


if __name__ == "__main__":
    sys.exit(main())
