"""What an administrator learns of users and jobs, from the metrics and from the inspector."""

import json
import os
import re
import signal

import pytest
from lab import CUDACLEAN, GIB, MIB, program, wait_until
from programs.cluster.users import UIDS, SharedLab
from programs.machines import killed, samples

CONTEXT = 416 * MIB
POOL = """
    import multiprocessing, sys, time
    def work():
        import gpu
        gpu.start(); gpu.alloc(1 << 20); gpu.say("ready"); time.sleep(600)
    if __name__ == "__main__":
        multiprocessing.get_context(sys.argv[1]).Process(target=work).start()
"""


@pytest.fixture
def shared(tmp_path):
    made = SharedLab(tmp_path)
    yield made
    made.close()


def metrics(lab):
    return samples(lab.cudaclean("metrics").stdout)


def test_each_failure_is_counted_once_and_a_survived_one_not_at_all(lab):
    def failures():
        return metrics(lab)["out_of_memory_failures_total"]

    too_much = "import gpu\ngpu.start()\ntry: gpu.alloc(2 << 30)\nexcept RuntimeError: {}"
    assert lab.run(lab.script(too_much.format("gpu.alloc(1 << 20)"))).returncode == 0
    assert failures() == 0
    for count in (1, 2):
        assert lab.run(lab.script(too_much.format("raise"))).returncode == 1
        assert failures() == failures() == count
    for ledger in lab.ledgers.glob("*.ledger"):
        ledger.unlink()
    assert failures() == 2


@pytest.mark.parametrize(("then", "growing"), [("pass", 1), ("pool.report(*freeing(made))", 0)])
def test_a_growing_job_is_counted_while_it_runs(lab, then, growing):
    code = f"""
        import gpu, time
        from pools import Pool, block, freeing
        pool = Pool(); gpu.start(); pool.reserve(400 << 20)
        for _ in range(40):
            pool.report(*(batch := block(4 << 20)))
            pool.report(*(made := block(1 << 20)))
            pool.report(*freeing(batch))
            {then}
            time.sleep(0.005)
        gpu.say("ready"); input()
    """
    job = lab.start(lab.script(code), POOL_FOLDER=program(""))
    job.line()
    assert metrics(lab)["growing_processes"] == growing
    job.end(signal.SIGKILL)
    assert metrics(lab)["growing_processes"] == 0


def test_only_the_timers_kills_are_counted(lab):
    for words, count in [([], 0), (["--unattended", "--idle=0"], 2)]:
        killed(lab, "fork(); fork()")
        assert (lab.cudaclean("reap", "--yes", *words).returncode, lab.sim.used()) == (0, 0)
        assert metrics(lab)["reaped_processes_total"] == count


@pytest.mark.root
def test_memory_and_idle_time_by_user(shared):
    def ask(user, *words):
        return shared.run(shared.as_user(user, CUDACLEAN, *words), shim=False).stdout

    def by_user(*words):
        seen = samples(ask("root", "metrics", *words))
        return {name: value for name, value in seen.items() if name.startswith("user_")}

    def idle_seconds():
        return json.loads(ask("speech", "inspect", "--json"))["gpus"][1]["processes"][0][
            "idle_seconds"
        ]

    shared.train("vision", 0, 8, JOB_WORKS=1)
    idle = shared.train("search", 1, 4, shim=False)
    assert idle_seconds() is None
    assert by_user() == {
        'user_memory_bytes{user="vision"}': 8 * GIB + CONTEXT,
        'user_memory_bytes{user="search"}': 4 * GIB + CONTEXT,
        'user_idle_memory_bytes{user="vision"}': 0,
        'user_idle_memory_bytes{user="search"}': 4 * GIB + CONTEXT,
        'user_idle_seconds{user="vision"}': 0,
        'user_idle_seconds{user="search"}': 0,
    }
    wait_until(lambda: by_user()['user_idle_seconds{user="search"}'] >= 1)
    assert re.findall(r"(\d+) .* idle for \d+ s", ask("speech", "inspect")) == [str(idle.pid)]
    assert by_user("--no-users") == {}

    (file,) = (shared.folder / "shm").glob("cudaclean.idle-0")
    assert file.stat().st_mode & 0o777 == 0o644
    os.chown(file, UIDS["search"], 0)  # as if a user had made it
    assert idle_seconds() is None


def test_work_starts_the_idle_time_again(lab):
    code = """
        import gpu
        gpu.start(); gpu.alloc(1 << 20)
        while True:
            gpu.say("ready"); input()
            gpu.must(gpu.cuda.cuLaunchKernel(None, 1, 1, 1, 1, 1, 1, 0, None, None, None))
    """
    job = lab.start(lab.script(code))
    job.line()

    def watched_for():
        (seconds,) = (value for name, value in metrics(lab).items() if "idle_seconds" in name)
        return seconds

    wait_until(watched_for)
    job.tell()
    job.line()
    assert watched_for() == 0
    assert not list(lab.ledgers.glob("cudaclean.idle-*"))


@pytest.mark.parametrize("shim", [False, True])
@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_a_pools_worker_shows_its_jobs_script(lab, method, shim):
    def shown(command):
        text = lab.cudaclean(command).stdout
        assert "multiprocessing.spawn" not in text and "multiprocessing.forkserver" not in text
        return text

    job = lab.start([*lab.script(POOL, "sweep.py"), method], shim=shim, CUDACLEAN_ORPHANS="report")
    job.line()
    assert f"sweep.py {method} [worker]" in shown("inspect")
    assert "multiprocessing" in lab.inspect()["holders"][0]["command"]
    job.end(signal.SIGKILL)
    orphan = "sweep.py [worker]" if shim else f"[worker in {lab.folder}]"
    assert orphan in shown("inspect") and orphan in shown("reap")
