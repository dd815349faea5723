"""No lock of the shim is held across the loader, the driver or the file system."""

import shutil
import signal

import pytest
from lab import MIB, program, wait_until

CHECKED = program("libchecked_shim.so")
LOADS = """
    import ctypes, sys, threading, time, gpu
    gpu.must(gpu.cuda.cuInit(0))
    thread = threading.Thread(target=gpu.start)
    if sys.argv[2] == "beside a retain":
        thread.start()
        time.sleep(0.15)
    ctypes.CDLL(None).dlopen(sys.argv[1].encode(), 2)  # this lets go of the GIL
    gpu.say("finished")
"""


@pytest.mark.parametrize("shim", [False, True])
@pytest.mark.parametrize(
    ("library", "when"),
    [("libretains_at_load.so", "beside a retain"), ("libjoins_at_load.so", "alone")],
)
def test_a_librarys_constructor_may_use_the_gpu(lab, shim, library, when):
    argv = [*lab.script(LOADS), program(library), when]
    slow = "cuDevicePrimaryCtxRetain=sleep:500@1"
    result = lab.run(argv, timeout=20, shim=shim, CUDASIM_FAULTS=slow)
    assert (result.returncode, result.stdout, result.stderr) == (0, "finished\n", "")


def test_racing_retains_and_releases_leave_the_right_count(lab):
    code = """
        import threading, gpu
        gpu.must(gpu.cuda.cuInit(0))
        def churn():
            for _ in range(2000):
                gpu.start(), gpu.free(gpu.alloc(512))
                gpu.must(gpu.cuda.cuDevicePrimaryCtxRelease_v2(0))
        threads = [threading.Thread(target=churn) for _ in range(4)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
        gpu.say("idle"), input()
        gpu.start(), gpu.alloc(gpu.MIB), gpu.say("busy"), input()
    """
    job = lab.start(lab.script(code))
    for line, state, references in [("idle", "destroyed", 0), ("busy", "active", 1)]:
        assert job.line() == line
        entry = lab.process(job.pid)
        assert [(c["state"], c["references"]) for c in entry["contexts"]] == [(state, references)]
        assert entry["live_bytes"] == references * MIB
        job.tell()


def test_the_debug_check_stops_a_file_call_under_the_lock(lab):
    argv = lab.script("import ctypes; ctypes.CDLL(None).look_at_a_file_under_a_lock()")
    result = lab.run(["prlimit", "--core=0", *argv], LD_PRELOAD=CHECKED)
    assert result.returncode == -signal.SIGABRT
    assert "access(" in result.stderr


@pytest.mark.parametrize(
    ("name", "words", "status"),
    [
        ("whole_life", ["exit"], 7),
        ("whole_life", ["signal"], -signal.SIGTERM),
        ("random_calls", [], 0),
        ("storm", [1, 16, program("liballocating_plugin.so")], 0),
    ],
)
def test_the_debug_check_passes_in_each_part_of_the_shim(lab, name, words, status):
    settings = {"CUDACLEAN_RELEASE": "on", "RC_PARAMS": "seed=1 max_success=40"}
    result = lab.run([program(name), *words], LD_PRELOAD=CHECKED, **settings)
    assert result.returncode == status, result.stderr
    assert lab.ledgers.is_dir()


def test_threads_grow_a_ledger_and_it_is_restored_with_the_lock_free(lab):
    code = """
        import threading, gpu
        def hoard():
            gpu.start(), [gpu.alloc(512) for _ in range(2000)]
        for _ in range(2):
            threads = [threading.Thread(target=hoard) for _ in range(4)]
            [thread.start() for thread in threads], [thread.join() for thread in threads]
            gpu.say("more"), input()
    """
    job = lab.start(lab.script(code), LD_PRELOAD=CHECKED)
    job.line()
    shutil.rmtree(lab.ledgers)
    wait_until(job.messages)
    job.tell()
    job.line()
    entry = lab.process(job.pid)
    assert (entry["complete"], len(entry["allocations"])) == (True, 16000)
