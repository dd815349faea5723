"""Searches at random moments never hang a job, crash it or change what it does."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from lab import PROGRAMS, PYTHONS, TORCH_PYTHON, VERSIONS, wait_until

BUSY = PROGRAMS / "keepers/busy.py"
KINDS = ["in_threads", "in_tasks", "in_forks"]
WITH_GIL = [version for version in VERSIONS if not version.endswith("t")]


def start(lab, argv):
    # With an exit deadline, the shim's thread looks for a request twice as often.
    job = lab.start(argv, frameworks=True, CUDACLEAN_EXIT_DEADLINE="1h", CUDACLEAN_LOG="info")
    assert job.line(240) == "started"
    return job


def last_words(job):
    job.stdin.close()
    words = job.line()
    assert (job.end(), "failed" in job.messages()) == (0, False), job.messages()
    return words


def search_often(lab, argv, searches):
    job = start(lab, argv)
    (ledger,) = lab.ledgers.glob(f"{job.pid}-*.ledger")
    request = ledger.with_name(f"{ledger.name}.ask")
    for _ in range(searches - 1):
        time.sleep(random.uniform(0, 0.02))
        request.touch()
        wait_until(lambda: not request.exists() or job.poll() is not None)
    assert job.poll() is None, job.messages()
    (process,) = lab.inspect("--pid", job.pid, "--keepers")["processes"]
    counts = {(one["variable"], one["kept_as"]): one["count"] for one in process["keepers"]}
    assert counts["kept", "container"] == 5
    assert last_words(job) == last_words(start(lab, argv))


def search_all(lab, commands, searches):
    with ThreadPoolExecutor(len(commands)) as pool:
        list(pool.map(lambda argv: search_often(lab, argv, searches), commands))


def test_on_the_oldest_and_the_newest_python(large_lab):
    pythons = [PYTHONS / f"python{version}/bin/python" for version in (WITH_GIL[0], WITH_GIL[-1])]
    search_all(large_lab, [[python, BUSY, kind] for python in pythons for kind in KINDS], 150)


@pytest.mark.torch
def test_with_pytorch_and_torch_compile(large_lab):
    commands = [[TORCH_PYTHON, BUSY, kind, "torch"] for kind in ("in_threads", "compiled")]
    search_all(large_lab, commands, 50)


@pytest.mark.pythons
@pytest.mark.parametrize("version", [WITH_GIL[0], WITH_GIL[-1]])
def test_with_pytorch_on_the_oldest_and_the_newest_python(large_lab, version):
    python = PYTHONS.parent / f"venv-torch{version}/bin/python"
    search_all(large_lab, [[python, BUSY, kind, "torch"] for kind in (*KINDS, "compiled")], 125)
