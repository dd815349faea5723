"""`cudaclean check` on a program from nvcc, which links NVIDIA's runtime statically by default.

The shared runtime is the control: if only the static cases fail, the linking is the cause.
"""

from __future__ import annotations

import os
import shutil
from functools import partial
from pathlib import Path
from typing import Callable, Iterator

from leak_check import guilty_lines, require_that_it_runs, run_check, summary
from machine import MIB, PROGRAMS, Machine, Unsupported
from results import Result, verdict

SOURCE = PROGRAMS / "runtime_steps.cu"
LEAK = 4 * MIB


def make(machine: Machine, nvcc: str, target: Path, *words: object) -> Path:
    """The cases share what has been made."""
    if not target.exists():
        job = machine.start([nvcc, *words, "-o", target], shim=False)
        if job.wait() != 0:
            raise Unsupported(f"nvcc cannot build here: {job.messages().strip()[-300:]}")
    return target


def build(machine: Machine, runtime: str) -> Path:
    nvcc = shutil.which("nvcc")
    if nvcc is None:
        raise Unsupported("nvcc is not on PATH")
    compiled = make(machine, nvcc, machine.folder / "runtime_steps.o", "-c", "-g", SOURCE)
    return make(machine, nvcc, machine.folder / f"steps-{runtime}", "-cudart", runtime, compiled)


def check(machine: Machine, runtime: str, leak: int, name: str) -> Result:
    argv = [build(machine, runtime), leak]
    try:
        require_that_it_runs(machine, argv)
    except Unsupported as reason:
        if machine.simulated and runtime == "static":
            cause = "NVIDIA's runtime needs the driver's private tables, which are not simulated"
            raise Unsupported(f"{cause}; {reason}") from None
        raise
    _, status, report = run_check(machine, argv)
    named = [
        (one["kind"], one["bytes"], os.path.basename(one.get("file", "")), one.get("line"))
        for one in report["findings"]
    ]
    expected = [("leak", leak, SOURCE.name, line) for line in guilty_lines(SOURCE) if leak]
    passed = (status, named) == (int(leak > 0), expected) and report["peak_bytes"] >= MIB
    return verdict(name, passed, summary(report), named=named, peak_bytes=report["peak_bytes"])


def cases(machine: Machine) -> Iterator[Callable[[], Result]]:
    for runtime in ("static", "shared"):
        yield partial(check, machine, runtime, 0, f"{runtime} runtime, healthy")
        yield partial(check, machine, runtime, LEAK, f"{runtime} runtime, leaking")
