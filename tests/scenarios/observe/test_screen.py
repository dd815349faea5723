"""The inspector's main screen, and the report, for eight GPUs and three users."""

import json
import signal

import pytest
from lab import CUDACLEAN, GIB, INSPECT, MIB, ROOT
from programs.cluster.users import USERS, SharedLab
from programs.inspect.terminal import Terminal

pytestmark = pytest.mark.root
CONTEXT = 416 * MIB


@pytest.fixture
def lab(tmp_path):
    made = SharedLab(tmp_path)
    yield made
    made.close()


def ask(lab, *words, user="root", **settings):
    return lab.run(lab.as_user(user, CUDACLEAN, *words), shim=False, **settings)


def rows(lab, *words, **settings):
    seen = json.loads(ask(lab, "inspect", "--json", *words, **settings).stdout)
    return {gpu["index"]: gpu["processes"] for gpu in seen["gpus"]}


def brief(listed):
    return [(row["user"], row["bytes"], row["state"], row["verdict"]) for row in listed]


@pytest.mark.parametrize("viewer", ["root", "search"])
@pytest.mark.parametrize("columns", [80, 160])
def test_a_job_on_each_gpu_fits_one_screen(lab, viewer, columns):
    jobs = lab.fill()
    lines = Terminal(lab, lab.as_user(viewer, INSPECT), columns).at_the_end()
    assert lines[0].split() == ["PID", "USER", "MEMORY", "AGE", "STATE", "VERDICT", "COMMAND"]
    for gpu, (job, user) in enumerate(zip(jobs, USERS)):
        heading, row = lines[1 + 2 * gpu], lines[2 + 2 * gpu].split()
        assert heading.startswith(f"GPU {gpu} ") and f"{70.4 - 8 * gpu:.1f} GiB used" in heading
        assert row[:4] == [str(job.pid), user, f"{70.4 - 8 * gpu:.1f}", "GiB"]
        state = "idle" if user == "search" else "busy"
        assert row[6:10] == [
            state,
            "in-use" if viewer in ("root", user) else "unknown",
            "python",
            "train.py",
        ]
        assert (row[-1] == "90") == (lab.sim.uuid(gpu) in heading) == (columns == 160)
    assert lines[18] == "By user: vision 233.6 GiB, speech 68.8 GiB, search 36.8 GiB"
    manual = (ROOT / "docs/inspect.md").read_text()
    assert all(line.partition("  GPU-")[0] in manual for line in [*lines[1:17:2], lines[18]])


def test_user_and_gpu_narrow_the_text_and_the_json(lab):
    jobs = lab.fill()

    def pids(*words):
        seen = json.loads(ask(lab, "inspect", "--json", *words).stdout)
        listed = [row["pid"] for gpu in seen["gpus"] for row in gpu["processes"]]
        assert listed == [holder["pid"] for holder in seen["holders"]]
        assert {process["pid"] for process in seen["processes"]} <= set(listed)
        shown = ask(lab, "inspect", *words).stdout
        assert [job.pid for job in jobs if f" {job.pid} " in shown] == listed
        return [[job.pid for job in jobs].index(pid) for pid in listed]

    assert pids("--user", "speech") == pids("--user", 61002) == [4, 5]
    assert pids("--user", "speech, search", "--gpu", "3,4", "--gpu", lab.sim.uuid(7)[:12]) == [4, 7]
    for words, cause in (["--user", "no-such-user"], "no user"), (["--gpu", "8"], "no GPU"):
        result = ask(lab, "inspect", *words)
        assert result.returncode == 2 and cause in result.stderr


@pytest.mark.parametrize("shim", [False, True])
def test_a_dead_jobs_memory_stands_once_under_its_heirs_user(lab, shim):
    lab.train("vision", 2, 8, JOB_WORKS=1)
    kept = {"CUDACLEAN_FORK": "keep", "CUDACLEAN_ORPHANS": "report"}
    job = lab.train("speech", 2, 30, shim=shim, JOB_FORKS=2, **kept)
    assert "2 processes with no memory not shown" in ask(lab, "inspect").stdout
    job.end(signal.SIGKILL)
    assert brief(rows(lab)[2]) == [
        ("speech", 30 * GIB + CONTEXT, "idle", "abandoned"),
        ("vision", 8 * GIB + CONTEXT, "busy", "in-use"),
        ("speech", None, "idle", "abandoned"),
    ]
    shown = ask(lab, "inspect").stdout
    assert "By user: speech 30.4 GiB, vision 8.4 GiB" in shown and " shared " in shown
    assert "On GPU 2, 30.4 GiB is abandoned" in shown and "cudaclean reap --yes" in shown
    assert brief(rows(lab, user="vision")[2])[0] == (None, 30 * GIB + CONTEXT, "unseen", "unknown")


def test_what_nvml_does_not_tell_is_not_guessed(lab):
    lab.train("vision", 0, 8, JOB_WORKS=1)
    lab.train("speech", 0, 4, shim=False)
    lab.train("speech", 1, 2, shim=False, JOB_WORKS=1)

    def seen(**settings):
        found = rows(lab, **settings)
        return [(row["bytes"], row["state"]) for row in found[0] + found[1]]

    assert [state for _, state in seen()] == ["busy", "idle", "busy"]
    alone = (2 * GIB + CONTEXT, "busy")
    unsampled = seen(CUDASIM_FAULTS="nvmlDeviceGetProcessUtilization=error:3")
    assert unsampled == [(8 * GIB + CONTEXT, "running"), (4 * GIB + CONTEXT, "running"), alone]
    assert seen(CUDASIM_NVML="pid-offset:999999") == [
        (8 * GIB, "running"),
        (None, "running"),
        alone,
    ]
    shown = ask(lab, "inspect", "--gpu", 0, CUDASIM_FAULTS="nvmlInit=error:9").stdout
    assert (shown.count("train.py"), "By user: vision 8.0 GiB\n" in shown) == (2, True)


def test_memory_of_no_process_in_sight_has_a_row(lab):
    shown = ask(lab, "inspect", "--gpu", 0, CUDASIM_UNOWNED_BYTES=20 * GIB).stdout
    assert " ".join(shown.splitlines()[2].split()) == "- - 20.0 GiB - - - no process in sight"


def test_the_report_has_each_jobs_gpu_user_and_ending(lab):
    lab.train("search", 5, 1).end(signal.SIGTERM)
    lab.train("vision", 2, 1)
    listed = json.loads(ask(lab, "report", "--json").stdout)["processes"]
    seen = [(one["user"], one["gpus"][0]["index"], one["ending"][:17]) for one in listed]
    assert seen == [("search", 5, "killed by SIGTERM"), ("vision", 2, "running")]
