"""Campaigns of seeded faults. CUDACLEAN_TEST_FAULTS=full runs them at their full size."""

import os
import random
import shutil
import signal
import struct
import time
from functools import partial

import pytest
from lab import PATIENCE, SHIM, program

FULL = os.environ.get("CUDACLEAN_TEST_FAULTS") == "full"
SEED = int(os.environ.get("CUDACLEAN_TEST_SEED", "1"))
KILLS, ROUNDS, PARTS = (1000, 10000, 10) if FULL else (6, 48, 1)

WAIT4 = {"x86_64": "61", "aarch64": "260"}[os.uname().machine]
UNUSED, ALLOCATING, LIVE, FREEING, FREED = range(5)  # as in journalled_writer.c


def read_beside_journal(lab, pid):
    """Checks that the ledger is off by at most the calls made meanwhile. Returns its count."""
    journal = lab.folder / "journal"
    before = journal.read_bytes()
    report = lab.inspect("--pid", pid)
    after = journal.read_bytes()
    (entry,) = report["processes"]
    assert entry["complete"]
    assert not report["problems"]
    sizes = [one["bytes"] for one in entry["allocations"]]
    assert (entry["live_bytes"], entry["live_allocations"]) == (sum(sizes), len(set(sizes)))
    assert not [size for size in sizes if before[size] == FREED or after[size] == UNUSED]
    written = enumerate(before.rstrip(b"\0"))
    assert {size for size, state in written if state == LIVE == after[size]} <= set(sizes)
    return len(sizes)


@pytest.mark.parametrize("part", range(PARTS))
def test_a_killed_writer_leaves_a_ledger_off_by_at_most_the_calls_in_flight(lab, part):
    chance = random.Random(f"{SEED} {part}")
    most = 0
    for number in range(KILLS // PARTS):
        while_starting, read_first = number % 10 == 1, number % 10 == 0
        words = [lab.folder / "journal", chance.randrange(1 << 30), 200 * read_first]
        job = lab.start([program("journalled_writer"), *words])
        job.line()
        if not while_starting:
            job.line()
        time.sleep(chance.uniform(0, 0.002 if while_starting else 0.02))
        if read_first:
            read_beside_journal(lab, job.pid)
        assert (job.end(signal.SIGKILL), job.messages()) == (-signal.SIGKILL, "")
        if not while_starting or any(lab.ledgers.glob("*.ledger")):
            most = max(most, read_beside_journal(lab, job.pid))
        job.stdin.close(), job.stdout.close()
        shutil.rmtree(lab.ledgers, ignore_errors=True)
    assert most > 400, "no ledger had to grow"


@pytest.mark.parametrize("part", ["without-shim", *range(max(PARTS, 2))])
def test_fork_signal_exit_exec_and_dlopen_while_threads_allocate(lab, part):
    shim, rounds = part != "without-shim", ROUNDS // PARTS
    first = SEED * ROUNDS + (part * rounds if shim else 0)
    storm = [program("storm"), first, rounds, program("liballocating_plugin.so")]
    release = "on" if shim and part % 2 else "auto"
    result = lab.run(storm, timeout=PATIENCE + rounds, shim=shim, CUDACLEAN_RELEASE=release)
    assert (result.returncode, result.stdout, result.stderr) == (0, f"good {rounds}\n", "")


def live_a_life(lab, ending, **settings):
    """Pinned memory maps a device file, so a fork that loses track of it loses its content."""
    shutil.rmtree(lab.ledgers, ignore_errors=True)
    return lab.run([program("whole_life"), ending], CUDASIM_PINNED="device", **settings)


def live_with_fault(lab, ending, fault=None, ask_tools=True, release="auto"):
    """The job's result, how often the shim made each call, and how many were failed."""
    file = lab.folder / "counts"
    preload = f"{SHIM}:{program('libfail_calls.so')}"
    settings = {"LD_PRELOAD": preload, "CALL_COUNTS": file, "FAIL_CALL": fault}
    settings["CUDACLEAN_RELEASE"] = release
    deadline = None if ask_tools else "0"
    result = live_a_life(lab, ending, CUDACLEAN_EXPLAIN_DEADLINE=deadline, **settings)
    rows = list(struct.iter_unpack("24sii", file.read_bytes()))
    calls = {name.rstrip(b"\0").decode(): count for name, count, _ in rows if count}
    return result, calls, sum(failed for *_, failed in rows)


@pytest.mark.parametrize("lasting", [False, True], ids=["once", "from-then-on"])
@pytest.mark.parametrize("ending", ["exit", "signal"])
@pytest.mark.parametrize("release", ["auto", "on"])
def test_no_failed_call_of_the_shim_changes_the_job(lab, release, ending, lasting):
    live = partial(live_with_fault, lab, ending, release=release)
    plain = live_a_life(lab, ending, shim=False)
    assert plain.returncode == {"exit": 7, "signal": -signal.SIGTERM}[ending]
    _, calls, _ = live()
    assert {"malloc", "mremap", "dup3", "__clone", "pthread_create"} <= set(calls)
    # Asking the tools is the slow part. It is left out where a fault comes well before it.
    _, early, _ = live(ask_tools=False)
    calls[WAIT4] = min(calls[WAIT4], 4)  # a poll
    faults = [(name, n) for name, count in calls.items() for n in range(1, count + 1)]
    if not FULL:
        faults = random.Random(f"{SEED}{ending}{lasting}").sample(faults, 12)
    harmed, struck = [], 0
    for name, n in faults:
        fault = f"{name} {n} {1 << 30 if lasting else n}"
        result, _, failed = live(fault, n > early.get(name, 0) - 20)
        struck += failed > 0
        warnings = [
            line
            for line in result.stderr.splitlines()
            if not line.startswith(("cudaclean: out of memory: ", "  "))
        ]
        same = (result.returncode, result.stdout) == (plain.returncode, plain.stdout)
        if not same or len(warnings) > 1 or not all(w.startswith("cudaclean: ") for w in warnings):
            new = set(result.stdout.splitlines()) - set(plain.stdout.splitlines())
            harmed.append(f"{fault}: status {result.returncode}, {new}, {warnings}")
            print(harmed[-1], flush=True)
    print(f"{struck} of {len(faults)} faults struck, among {calls}")
    assert not harmed
    assert struck > len(faults) / 2  # how often a wait is repeated differs between runs


def test_pinned_memory_that_went_unrecorded_stays_readable(lab):
    plain = live_a_life(lab, "exit", shim=False)
    unrecorded = 0
    for n in range(5, 120, 4):
        result, _, _ = live_with_fault(lab, "exit", f"malloc {n} {n + 3}", ask_tools=False)
        assert (result.returncode, result.stdout) == (plain.returncode, plain.stdout), n
        unrecorded += "incomplete" in result.stderr
    assert unrecorded > 0


def test_a_job_that_can_start_no_thread_is_told_once(lab):
    result, calls, _ = live_with_fault(lab, "exit", "pthread_create 1 100", ask_tools=False)
    assert (result.returncode, calls["pthread_create"]) == (7, 2)
    assert result.stderr.count("cannot start a thread") == 1


def test_calls_reach_the_driver_when_the_shim_cannot_open_it(lab):
    plain = live_a_life(lab, "exit", shim=False)
    result, _, failed = live_with_fault(lab, "exit", "dlopen 1 100000", ask_tools=False)
    assert failed > 0
    assert (result.returncode, result.stdout) == (plain.returncode, plain.stdout)
