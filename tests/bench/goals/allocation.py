"""The time that the shim adds to an allocate-and-free pair, beside its peers."""

import json
import sys

from measure import BENCH, NULL_DRIVER, PROGRAMS, Row, output_of, side_by_side

ROUNDS = 7


def rows(lab):
    def native(name, before=(), threads=1, shim=False, **settings):
        report = lab.folder / "report.json"
        chosen = f"--benchmark_filter=pairs/{name}/" + f".*threads:{threads}" * (name == "device")
        argv = [*before, BENCH / "pair_bench", chosen, f"--benchmark_out={report}"]

        def measure():
            output_of(lab, argv, shim=shim, **NULL_DRIVER, **settings)
            (result,) = json.loads(report.read_text())["benchmarks"]
            return result["real_time"] * threads  # it divides by the pairs of all threads

        return measure

    def python(pair, frames, before=(), shim=False):
        argv = [sys.executable, *before, PROGRAMS / "python_pairs.py", pair, frames]
        return lambda: float(output_of(lab, argv, shim=shim, **NULL_DRIVER).split()[-1])

    bare, ours, off, two, malloc, heaptrack, hashed = side_by_side(
        ROUNDS,
        native("device"),
        native("device", shim=True),
        native("device", shim=True, CUDACLEAN_STACKS="off"),
        native("device", shim=True, threads=2),
        native("malloc"),
        native("malloc", before=["heaptrack", "-o", lab.folder / "heaptrack"]),
        native("hash"),
    )
    yield added("With 30 native frames, to heaptrack", ours - bare, heaptrack - malloc, 0.75)

    memray = ["-m", "memray", "run", "-q", "--native", "-f", "-o", lab.folder / "memray"]
    for frames in (30, 1):
        plain, traced, their_plain, theirs = side_by_side(
            ROUNDS,
            python(0, frames),
            python(0, frames, shim=True),
            python(1, frames),
            python(1, frames, before=memray),
        )
        what = f"With 10 Python frames and {frames} native, to `memray --native`"
        yield added(what, traced - plain, theirs - their_plain, 0.5)

    yield added(
        "With stacks off, to a locked hash insert, erase and clock read", off - bare, hashed, 2
    )
    yield added("On each of two threads, to one thread", two - bare, ours - bare, 1.3)


def added(what, ours, theirs, goal):
    return Row(what, ours / theirs, goal, f"{ours:.0f} ns; {theirs:.0f} ns")
