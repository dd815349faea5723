"""What one user is told of processes that are another's, with and without hidepid."""

import json
import signal
import sys

import pytest
from lab import CUDACLEAN, GIB
from programs.cluster.users import SharedLab

pytestmark = pytest.mark.root
CONTEXT = 416 << 20
hidepid = pytest.mark.parametrize("hidepid", [0, 1, 2])
POOL = """
    import gpu, multiprocessing, time
    def work():
        gpu.start(); gpu.alloc(15 << 30); gpu.say("ready"); time.sleep(600)
    if __name__ == "__main__":
        multiprocessing.get_context("spawn").Process(target=work).start()
"""


@pytest.fixture
def lab(tmp_path):
    made = SharedLab(tmp_path)
    yield made
    made.close()


def ask(lab, user, hidepid, *words, **settings):
    mounts = ["sh", "-c", f'mount -t proc -o hidepid={hidepid} proc /proc && exec "$@"', "sh"]
    argv = ["unshare", "-m", *mounts, *lab.as_user(user, CUDACLEAN, *words)]
    return lab.run(argv, shim=False, **settings)


def inspect(lab, user, hidepid):
    return json.loads(ask(lab, user, hidepid, "inspect", "--json").stdout)


def leave_forks(lab, user, gib):
    lab.train(user, 0, gib, shim=False, JOB_FORKS=2).end(signal.SIGKILL)


def leave_a_spawned_worker(lab, user):
    argv = lab.as_user(user, sys.executable, lab.script(POOL)[1])
    job = lab.start(argv, shim=False)
    job.line()
    job.end(signal.SIGKILL)


@hidepid
def test_another_users_living_job_is_not_counted_as_abandoned(lab, hidepid):
    other = lab.train("speech", 0, 25, shim=False)
    leave_forks(lab, "vision", 7)
    gpu = inspect(lab, "vision", hidepid)["gpus"][0]
    assert (gpu["abandoned_bytes"], gpu["unknown_bytes"]) == (7 * GIB + CONTEXT, 25 * GIB + CONTEXT)
    assert (gpu["processes"][0]["pid"], gpu["processes"][0]["verdict"]) == (other.pid, "unknown")
    assert "On GPU 0, 7.4 GiB is abandoned" in ask(lab, "vision", hidepid, "inspect").stdout
    refused = ask(lab, "vision", hidepid, "reap", "--yes", "--pid", other.pid)
    assert (refused.returncode, "may not look into it" in refused.stderr) == (2, True)


@pytest.mark.parametrize("hidepid", [0, 2])
def test_another_users_dead_job_makes_the_figure_a_bound_and_is_not_waited_for(lab, hidepid):
    leave_forks(lab, "speech", 25)
    leave_forks(lab, "vision", 7)
    assert "up to 32.8 GiB is abandoned" in ask(lab, "vision", hidepid, "inspect").stdout
    result = ask(lab, "vision", hidepid, "reap", "--yes")
    assert (result.returncode, "7.4 GiB came back" in result.stdout) == (0, True)
    assert lab.sim.used() == 25 * GIB


@hidepid
def test_a_users_own_orphaned_worker_is_abandoned(lab, hidepid):
    lab.train("vision", 1, 1, shim=False)
    leave_a_spawned_worker(lab, "vision")
    holders = inspect(lab, "vision", hidepid)["holders"]
    assert sorted(holder["verdict"] for holder in holders) == ["abandoned", "in-use"]
    assert ask(lab, "vision", hidepid, "reap", "--yes").returncode == 0
    assert lab.sim.used() == GIB


@pytest.mark.parametrize("hidepid", [0, 2])
@pytest.mark.parametrize("left", ["forks", "a spawned worker"])
def test_another_users_abandoned_memory_is_unknown_and_never_fine(lab, hidepid, left):
    if left == "forks":
        leave_forks(lab, "speech", 15)
    else:
        leave_a_spawned_worker(lab, "speech")
    assert inspect(lab, "root", hidepid)["gpus"][0]["abandoned_bytes"] == 15 * GIB + CONTEXT
    seen = inspect(lab, "vision", hidepid)
    (row,) = seen["gpus"][0]["processes"]
    assert (row["verdict"], row["bytes"], seen["findings"]) == ("unknown", 15 * GIB + CONTEXT, [])

    result = ask(lab, "vision", hidepid, "doctor")
    assert ("Nothing is wrong" in result.stdout, "sudo cudaclean" in result.stdout) == (False, True)
    has_evidence = left == "forks" or not hidepid
    assert result.returncode == has_evidence
    assert ("maybe-abandoned: 15.4 GiB" in result.stdout) == has_evidence
    shown = ask(lab, "vision", hidepid, "inspect").stdout
    assert ("15.4 GiB may be abandoned" in shown) == has_evidence


def test_nor_is_it_fine_where_nvml_lists_no_process_for_it(lab):
    def verdict():
        return ask(lab, "vision", 0, "doctor", CUDASIM_NVML="hide-dead").stdout.splitlines()[-1]

    assert verdict() == "Nothing is wrong."
    leave_forks(lab, "speech", 15)
    assert "whether their memory is abandoned is unknown" in verdict()


def test_another_users_healthy_job_is_no_finding(lab):
    lab.train("speech", 0, 25, JOB_FORKS=2)
    result = ask(lab, "vision", 0, "doctor")
    assert (result.returncode, "No fault shows from here" in result.stdout) == (0, True)
