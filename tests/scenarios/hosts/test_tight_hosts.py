"""What fits the program's stacks and its limit on tasks without the shim fits with it."""

import os
from signal import SIGTERM

import pytest
from lab import MIB, program
from programs.orphans import Family

COUNT_THREADS = """
    import gpu, os
    gpu.must(gpu.cuda.cuInit(0))
    if os.fork() != 0:
        os.wait()
    gpu.say(len(os.listdir("/proc/self/task")))
"""


@pytest.mark.parametrize("ending", [None, SIGTERM], ids=["exit", "term"])
@pytest.mark.parametrize("where", ["signal-stack", "thread", "fiber", "goroutine"])
def test_small_stacks(lab, where, ending):
    thorough = {"CUDACLEAN_RELEASE": "on", "CUDACLEAN_RELEASE_DEADLINE": "30s"}
    for settings in ({"shim": False}, {}, thorough):
        job = lab.start([program("small_stacks"), where], **settings)
        assert job.line() == "ready"
        if ending is None:
            job.tell()
        assert (job.end(ending), job.messages()) == (-ending if ending else 7, "")
    entry = lab.process(job.pid)
    assert (entry["release"], entry["live_bytes"]) == ("done", MIB)
    assert [frame["function"] for frame in entry["allocations"][0]["stack"][:2]] == [
        "take",
        "use_gpu",
    ]


@pytest.mark.root
@pytest.mark.parametrize(("limit", "workers"), [(256, 140), (1024, 600)])
def test_a_pool_that_fits_ulimit_u(lab, limit, workers):
    argv = lab.script(f"""
        import gpu, multiprocessing
        gpu.start(), gpu.alloc(gpu.MIB)
        with multiprocessing.get_context("fork").Pool({workers}) as pool:
            print(sum(pool.map(abs, range(10))))
    """)
    # Root is exempt from the limit. No other process counts towards this user's.
    user = [f"--reuid={3_000_000 + os.getpid()}", "--inh-caps=+dac_override"]
    limits = [f"--nproc={limit}", "--nofile=4096:"]  # a login has too few descriptors for this
    limited = ["prlimit", *limits, "setpriv", *user, "--ambient-caps=+dac_override"]
    for shim in (False, True):
        result = lab.run([*limited, *argv], shim=shim, PYTHONDONTWRITEBYTECODE=1)
        assert (result.returncode, result.stdout, result.stderr) == (0, "45\n", "")


@pytest.mark.parametrize(
    ("limit", "settings", "threads"),
    [
        ("max", {}, "1\n2\n"),
        ("256", {"CUDACLEAN_FORK": "keep"}, "1\n2\n"),
        ("4096", {"CUDACLEAN_FORK": "keep"}, "2\n2\n"),
        ("256", {}, "1\n1\n"),
        ("256", {"CUDACLEAN_RELEASE": "on"}, "1\n2\n"),
    ],
)
def test_the_shims_threads_in_a_child_and_its_parent_by_pids_max(lab, limit, settings, threads):
    cgroups = (
        "mount -t tmpfs none /sys/fs/cgroup && mkdir /sys/fs/cgroup/pids && "
        f'echo {limit} | tee /sys/fs/cgroup/pids/pids.max > /sys/fs/cgroup/pids.max && exec "$@"'
    )
    before = ["unshare", "--map-root-user", "--mount", "sh", "-c", cgroups, "sh"]
    result = lab.run([*before, *lab.script(COUNT_THREADS)], **settings)
    assert (result.stdout, result.stderr) == (threads, "")


def test_a_rank_with_no_room_for_its_watch_says_so(lab):
    limited = ["unshare", "--map-root-user", "prlimit", "--nproc=512"]
    job = Family(lab, "rank[ cuda ] join", before=limited).job
    assert job.end() == 0
    (message,) = job.messages().splitlines()
    assert "ulimit -u" in message and "cudaclean run" in message
