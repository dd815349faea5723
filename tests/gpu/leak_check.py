"""Running `cudaclean check` on a program whose verdict is known."""

from __future__ import annotations

import json
import time
from pathlib import Path
from typing import Any, Sequence

from jobs import JobError
from machine import Machine, Unsupported


def guilty_lines(source: Path) -> set[int]:
    lines = enumerate(source.read_text().splitlines(), 1)
    return {number for number, line in lines if line.endswith(("# guilty", "// guilty"))}


def run_check(machine: Machine, argv: Sequence[object], **settings: str) -> tuple[float, int, Any]:
    """The seconds that it took, its status and its report."""
    started = time.monotonic()
    job = machine.start([machine.cudaclean, "check", "--json", "--", *argv], False, **settings)
    status = job.wait()
    seconds = time.monotonic() - started
    if not job.output():
        raise JobError(f"cudaclean check gave {status}: {job.messages().strip()[-600:]}")
    return seconds, status, json.loads(job.output())


def require_that_it_runs(machine: Machine, argv: Sequence[object], **settings: str) -> None:
    """A program that fails here by itself says nothing of cudaclean."""
    job = machine.start(argv, False, **settings)
    if status := job.wait():
        last = job.messages().strip().rpartition("\n")[2]
        raise Unsupported(f"it fails without cudaclean too, with status {status}: {last}")


def summary(report: Any) -> str:
    causes = [finding["message"] for finding in report["findings"]] + report["could_not_tell"]
    return "; ".join([report["result"], *causes[:2]])
