"""However a part of GPU acceptance ends, it keeps to its time and leaves one whole archive."""

import json
import os
import signal
from pathlib import Path

import pytest
from lab import MIB, wait_until
from test_gpu_acceptance import MODULES, SCRIPT, SETTINGS, accept, unpacked

# On the lab's GPU, which shows what is left behind. The second case hangs with memory in hand.
WORDS = ["--only", "lookup", "--only", "graph:driver", "--only", "leak_gate:leak of 4 MiB"]
HANG = {"CUDASIM_FAULTS": "cuStreamCreate=hang"}


def saved(lab, part="only"):
    """The results and the other files of the one archive."""
    assert os.listdir(lab.folder / "acceptance-results") == [f"{part}.tar.gz"]
    files = unpacked(lab.folder / f"acceptance-results/{part}.tar.gz")
    return json.loads(files["results.json"]), files


def statuses(results):
    return [row["status"] for row in results["results"]]


def start_and_hang(lab, *words):
    """Returns the run once its second case hangs."""
    run = lab.start([SCRIPT, "--no-build", *WORDS, *words], TMPDIR=lab.folder, **HANG, **SETTINGS)
    wait_until(lambda: lab.sim.used() == 2 * MIB)
    return run


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_signal_leaves_the_archive_and_nothing_else(lab, number):
    assert start_and_hang(lab).end(number) == 128 + number
    results, files = saved(lab)
    assert statuses(results) == ["pass", "not-run", "not-run"]
    assert results["stopped"] == f"the run got {number.name}"
    assert [name for name in files if name.startswith("logs/graph-driver/")]
    assert (lab.sim.used(), list(lab.folder.glob("cudaclean-*"))) == (0, [])


def test_a_run_that_is_killed_keeps_its_results_and_logs_and_its_jobs_end(lab):
    start_and_hang(lab).end(signal.SIGKILL)
    results, files = saved(lab)
    assert results["running"] == "graph:driver"
    assert statuses(results) == ["pass", "not-run", "not-run"]
    (log,) = [name for name in files if name.startswith("logs/lookup-") and name.endswith(".out")]
    assert b"pointers" in files[log]
    wait_until(lambda: lab.sim.used() == 0)


def test_what_there_was_no_time_for_is_not_run(lab):
    words = ["--only", "graph:driver", "--only", "leak_gate:leak of 4 MiB", "--seconds", 4]
    rows = accept(lab, *words, status=3, **HANG).values()
    assert [row["status"] for row in rows] == ["not-run", "not-run"]
    assert all("the part's time was spent" in row["detail"] for row in rows)
    assert (saved(lab)[0]["stopped"], lab.sim.used()) == ("the part's time was spent", 0)


def test_a_case_that_hangs_fails_and_the_next_one_runs(lab):
    words = ["--only", "record", "--only", "lookup", "--case-seconds", 5]
    results = accept(lab, *words, status=1, CUDASIM_FAULTS="cuMemHostAlloc=hang")
    assert [row["status"] for row in results.values()] == ["fail", "pass"]
    assert "hung" in results["record", "a job's life"]["detail"]
    assert lab.sim.used() == 0


def test_a_runner_that_crashes_fails_its_case_and_the_next_one_runs(lab):
    run = start_and_hang(lab)
    (runner,) = Path(f"/proc/{run.pid}/task/{run.pid}/children").read_text().split()
    os.kill(int(runner), signal.SIGKILL)
    assert run.end() == 1
    assert (statuses(saved(lab)[0]), lab.sim.used()) == (["pass", "fail", "pass"], 0)


def test_an_nvml_that_hangs_cannot_keep_the_part_from_ending(lab):
    words = ["--part", "questions", "--seconds", 1]
    accept(lab, *words, status=3, CUDASIM_FAULTS="nvmlInit=hang")
    assert set(statuses(saved(lab, "questions")[0])) == {"not-run"}


def test_with_no_gpu_the_archive_says_so(lab):
    assert lab.run([SCRIPT, "--no-build"], CUDASIM_DIR=None, **SETTINGS).returncode == 77
    results, _ = saved(lab, "questions")
    assert results["stopped"].startswith("no usable GPU")
    assert set(statuses(results)) == {"not-run"}


def test_logs_lose_their_middles_to_fit_the_archive(lab):
    logs = lab.folder / "logs"
    logs.mkdir()
    for number in range(20):
        (logs / f"{number}.err").write_bytes(b"first" + os.urandom(2 * MIB) + b"last")
    (logs / "short.out").write_bytes(b"whole")
    code = """
        from archive import *
        write_archive(Path("part.tar.gz"), "part", {"results.json": [1]}, Path("logs"))
    """
    assert lab.run(lab.script(code), shim=False, PYTHONPATH=MODULES).returncode == 0
    assert 8 * MIB < (lab.folder / "part.tar.gz").stat().st_size < 16 * MIB
    files = unpacked(lab.folder / "part.tar.gz")
    assert (json.loads(files["results.json"]), files["logs/short.out"]) == ([1], b"whole")
    log = files["logs/19.err"]
    assert log.startswith(b"first") and log.endswith(b"last") and b"bytes are left out" in log
