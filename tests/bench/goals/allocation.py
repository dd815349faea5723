"""The time that the shim adds to an allocate-and-free pair, beside its peers and release 0.1."""

import json
import sys
from functools import partial

from measure import BENCH, NULL_DRIVER, PROGRAMS, RELEASED, Row, output_of, side_by_side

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

    def python(pair, frames, before=(), shim=False, **settings):
        argv = [sys.executable, *before, PROGRAMS / "python_pairs.py", pair, frames]
        return lambda: float(output_of(lab, argv, shim=shim, **NULL_DRIVER, **settings).split()[-1])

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
    yield added("With 30 native frames, to heaptrack", ours - bare, heaptrack - malloc)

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
        yield added(what, traced - plain, theirs - their_plain)

    yield added(
        "With stacks off, to a locked hash insert, erase and clock read", off - bare, hashed
    )
    yield added("On each of two threads, to one thread", two - bare, ours - bare)

    for what, measure in (
        ("30 native frames", partial(native, "device", shim=True)),
        ("10 Python and 30 native frames", partial(python, 0, 30, shim=True)),
        ("stacks off", partial(native, "device", shim=True, CUDACLEAN_STACKS="off")),
    ):
        both = measure(), measure(LD_PRELOAD=RELEASED / "lib/libcudaclean.so")
        # The two are close, and noise only ever adds time.
        ours, theirs = map(min, zip(*([one() for one in both] for _ in range(3 * ROUNDS))))
        yield added(f"A pair with {what}, to release 0.1", ours, theirs)._replace(goal=1)


def added(what, ours, theirs):
    return Row(what, ours / theirs, None, f"{ours:.0f} ns; {theirs:.0f} ns")
