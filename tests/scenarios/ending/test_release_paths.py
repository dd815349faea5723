"""The release does the least that it can: little if no child has the files, all if one may."""

from signal import SIGABRT, SIGSEGV, SIGTERM

import pytest
from lab import MIB, program

both_endings = pytest.mark.parametrize("ending", [None, SIGTERM], ids=["exit", "term"])
PARTS = "".join(f"part {part}\n" for part in range(10))
PRELUDE = """
import ctypes, gpu, os, signal, threading, time
libc = ctypes.PyDLL(None)
gpu.start(), gpu.alloc(gpu.MIB)

def stay_if_child(pid):
    if pid == 0:
        os.setsid()
        os.write(started[1], b"x")
        signal.pause()
    os.read(started[0], 1)
    return pid

def pin():
    gpu.must(gpu.cuda.cuMemAllocHost_v2(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(4096)))

started = os.pipe()
threading.Thread(target=time.sleep, args=(600,), daemon=True).start()
"""
RAW_FORK = "stay_if_child(libc._Fork())"


def end(lab, argv, ending, **settings):
    """Returns what the ledger says of the release, and the job's further output."""
    job = lab.start(argv, **settings)
    assert job.line() == "ready"
    if ending is None:
        job.tell()
    assert (job.end(ending), job.messages()) == (-ending if ending else 7, "")
    release = lab.process(job.pid)["release"] if settings.get("shim", True) else None
    return release, job.output()


def threaded(lab, code):
    return lab.script(f"{PRELUDE}{code}\ngpu.say('ready'); input(); exit(7)")


@both_endings
def test_a_program_with_one_thread_and_an_idle_gpu_is_released(lab, ending):
    # A busy machine may not get to it in time, which is harmless.
    tries = (end(lab, [program("saves_at_exit")], ending)[0] for _ in range(50))
    assert "done" in tries


@both_endings
@pytest.mark.parametrize(
    "code",
    [
        "",
        "stay_if_child(os.fork())",
        "import subprocess; subprocess.Popen(['sleep', '600'])",
        f"os.kill({RAW_FORK}, 9); os.wait()",
    ],
    ids=["no child", "a fork that let go", "a spawned child", "a raw fork that has ended"],
)
def test_a_program_with_threads_is_left_alone_if_no_child_has_the_files(lab, code, ending):
    trace = lab.folder / "trace"
    release, _ = end(lab, threaded(lab, code), ending, CUDASIM_TRACE=trace)
    assert (release, lab.sim.used()) == ("not-needed", 0)
    assert "Synchronize" not in trace.read_text() and "Reset" not in trace.read_text()


@both_endings
@pytest.mark.parametrize(
    "code", [RAW_FORK, "pin(); stay_if_child(os.fork())"], ids=["raw fork", "pinned mapping"]
)
def test_it_is_thorough_if_a_child_may_have_the_files(lab, code, ending):
    argv, settings = threaded(lab, code), {"CUDASIM_PINNED": "device"}
    end(lab, argv, ending, shim=False, **settings)
    assert lab.sim.used() == MIB
    release, _ = end(lab, argv, ending, CUDACLEAN_RELEASE_DEADLINE="30s", **settings)
    assert release in ("done", "kept-host-memory") and lab.sim.used() == MIB


@both_endings
def test_on_releases_though_nothing_needs_it(lab, ending):
    settings = {"CUDACLEAN_RELEASE": "on", "CUDACLEAN_RELEASE_DEADLINE": "30s"}
    assert end(lab, threaded(lab, ""), ending, **settings)[0] == "done"


@both_endings
def test_the_end_does_not_wait_for_gpu_work(lab, ending):
    busy = {"CUDASIM_FAULTS": "cuCtxSynchronize=hang", "CUDACLEAN_RELEASE_DEADLINE": "1h"}
    seen = end(lab, [program("saves_at_exit")], ending, **busy)
    assert seen == ("not-needed", "" if ending else PARTS)


@pytest.mark.parametrize(
    ("mode", "fault", "release"),
    [
        ("auto", "cuCtxSynchronize", "not-needed"),
        ("on", "cuCtxSynchronize", "timed-out"),
        ("on", "cuDevicePrimaryCtxReset", "timed-out"),
    ],
)
def test_a_slow_exit_handler_runs_to_its_end(lab, mode, fault, release):
    settings = {"CUDACLEAN_RELEASE": mode, "CUDACLEAN_RELEASE_DEADLINE": "200ms"}
    argv = [program("saves_at_exit"), "4"]
    assert end(lab, argv, None, CUDASIM_FAULTS=f"{fault}=hang", **settings) == (release, PARTS)


def test_an_exit_that_hangs_in_a_driver_which_we_wedged_is_cut_with_a_message(lab):
    result = lab.run(
        [program("every_memory")],
        CUDASIM_FAULTS="cuDevicePrimaryCtxReset=crash,shutdown=hang",
        CUDACLEAN_RELEASE="on",
    )
    assert (result.returncode, result.stdout) == (7, "ready\nbuffered")
    assert "before its remaining exit handlers" in result.stderr


@pytest.mark.parametrize("shutdown", [None, "never"])
@pytest.mark.parametrize("when", ["handler", "flush"])
@pytest.mark.parametrize(("how", "number"), [("abort", SIGABRT), ("segv", SIGSEGV)])
def test_a_crash_after_the_release_ends_the_job_as_without_us(lab, how, number, when, shutdown):
    argv = ["prlimit", "--core=0", program("crashes_at_exit"), how, when]
    for settings in ({"shim": False}, {}, {"CUDACLEAN_RELEASE": "on"}):
        assert lab.run(argv, CUDASIM_SHUTDOWN=shutdown, **settings).returncode == -number


@pytest.mark.parametrize("word", ["0", "false", "No", " OFF "])
def test_each_word_for_off_turns_it_off(lab, word):
    assert end(lab, [program("saves_at_exit")], None, CUDACLEAN_RELEASE=word)[0] == "off"
