"""`cudaclean check` beside compute-sanitizer, and on healthy CuPy and JAX jobs."""

from __future__ import annotations

import re
import shutil
import time
from functools import partial
from typing import Callable, Iterator, Sequence

from leak_check import run_check
from machine import MIB, Machine, program
from results import Result, mib, not_run, verdict


def timed(machine: Machine, argv: Sequence[object], **settings: str) -> tuple[float, int, str]:
    started = time.monotonic()
    job = machine.start(argv, False, **settings)
    status = job.wait()
    return time.monotonic() - started, status, job.output()


def compare(machine: Machine, size: int, name: str) -> Result:
    argv = program("leaky", size)
    plain = timed(machine, argv)[0]
    seconds, status, report = run_check(machine, argv)
    found = sum(finding["bytes"] for finding in report["findings"])
    passed = (status, found) == (int(size > 0), size)
    detail = f"check found {mib(found)} in {seconds / plain:.2f}x the plain time"
    sanitizer = shutil.which("compute-sanitizer")
    if sanitizer is None:
        return verdict(name, passed, f"{detail}; compute-sanitizer is not installed")
    their_seconds, _, output = timed(machine, [sanitizer, "--leak-check", "full", *argv])
    if "Device not supported" in output:  # as under gVisor
        return verdict(name, passed, f"{detail}; compute-sanitizer does not support this device")
    summary = re.search(r"LEAK SUMMARY: ([\d,]+) bytes", output)
    if summary is None:
        return verdict(name, False, f"{detail}; compute-sanitizer gave no summary")
    theirs = int(summary[1].replace(",", ""))
    detail += f"; compute-sanitizer {mib(theirs)} in {their_seconds / plain:.2f}x"
    ratios = {"check": seconds / plain, "sanitizer": their_seconds / plain}
    return verdict(name, passed and theirs == found, detail, **ratios)


def healthy(machine: Machine, module: str) -> Result:
    python = machine.frameworks_python
    if python is None or not machine.has_modules(python, module.partition(".")[0]):
        return not_run(module, "not installed")
    _, status, report = run_check(machine, program("array_steps", module, python=python))
    findings = "; ".join(finding["message"] for finding in report["findings"]) or "no finding"
    # JAX frees its pool as it exits, so it leaves no cache to recognise.
    figure = "cached_bytes" if module == "cupy" else "peak_bytes"
    detail = f"{findings}, {figure} {mib(report[figure])}"
    return verdict(module, status == 0 and report[figure] > 0, detail)


def cases(machine: Machine) -> Iterator[Callable[[], Result]]:
    for size in (0, 4 * MIB):
        yield partial(compare, machine, size, f"leak of {mib(size)}")
    for module in ("cupy", "jax.numpy"):
        yield partial(healthy, machine, module)
