"""The ledger's size, and growth with allocations and processes. Linear growth is a ratio of 10."""

import shutil
import statistics

from lab import INSPECT, MIB
from measure import BENCH, NULL_DRIVER, Row, seconds_of

LINEAR = 12  # ten times the work, and room for noise


def hold(lab, live, pairs=0):
    return lab.start([BENCH / "hold_many", live, pairs], **NULL_DRIVER)


def finish(lab, *jobs):
    for job in jobs:
        job.stdin.close()
        job.end()
        job.stdout.close()
    shutil.rmtree(lab.ledgers)


def ledger_bytes(lab):
    return sum(path.stat().st_size for path in lab.ledgers.iterdir())


def inspector(lab):
    """Its median time, and its peak memory."""
    env = lab.env(shim=False)
    seconds = statistics.median(seconds_of([INSPECT], env) for _ in range(5))
    peak = lab.run(["/usr/bin/time", "-f", "%M", INSPECT], shim=False).stderr
    return seconds * 1e3, int(peak.split()[-1]) / 1024


def with_allocations(lab, count):
    times = []
    for left in reversed(range(5)):
        job = hold(lab, count)
        nanoseconds, heap = map(float, job.line().split())
        times.append(nanoseconds / 1e6)
        if not left:
            size, seen = ledger_bytes(lab), inspector(lab)
        finish(lab, job)
    return size / count, (statistics.median(times), (heap + size) / MIB, *seen)


def with_processes(lab, count):
    start = [
        "sh",
        "-c",
        f'for _ in $(seq {count}); do "$0" 100 0 </dev/null; done',
        BENCH / "hold_many",
    ]
    jobs = []
    for _ in range(count):
        jobs.append(hold(lab, 100))
        jobs[-1].line()
    size, seen = ledger_bytes(lab), inspector(lab)
    seconds = seconds_of(start, lab.env(**NULL_DRIVER))
    finish(lab, *jobs)
    return seconds * 1e3, size / MIB, *seen


def growth(what, small, large):
    names = (
        "the shim's time",
        "the shim's memory",
        "the inspector's time",
        "the inspector's memory",
    )
    for name, unit, before, after in zip(names, ("ms", "MiB") * 2, small, large):
        yield Row(
            f"{what}: {name}", after / before, LINEAR, f"{after:.1f} {unit}; {before:.1f} {unit}"
        )


def rows(lab):
    each_of_few, few = with_allocations(lab, 100_000)
    each_of_many, many = with_allocations(lab, 1_000_000)
    worst = max(each_of_few, each_of_many)
    yield Row(
        "Ledger bytes for a live allocation", worst, 128, "the worse of 100,000 and 1,000,000"
    )
    job = hold(lab, 100, 20_000_000)
    job.line()
    size = ledger_bytes(lab)
    yield Row("Ledger MiB of a small job", size / MIB, 2, "100 live, after 20,000,000 pairs")
    finish(lab, job)
    yield from growth("1,000,000 live allocations, to 100,000", few, many)
    yield from growth("500 processes, to 50", with_processes(lab, 50), with_processes(lab, 500))
