"""Fatal signals release the GPU, and the program sees only its own signal handling."""

import os
import re
import signal
from pathlib import Path
from signal import SIGHUP, SIGINT, SIGTERM

import pytest
from lab import MIB, program, wait_until

# The children keep the device files, so memory returns only if the dying process releases it.
KEEP = {"CUDACLEAN_FORK": "keep", "CUDACLEAN_ORPHANS": "off"}
PATIENT = {**KEEP, "CUDACLEAN_RELEASE_DEADLINE": "30s"}
PRELUDE = """
import ctypes, gpu, os, signal, sys, threading, time
from gpu import MIB, say

def start():
    context = gpu.start()
    gpu.alloc(MIB)
    if os.fork() == 0:
        signal.pause()
    return context
"""


def script(lab, *lines):
    return lab.script("\n".join([PRELUDE, *lines]))


def ready(lab, argv, **settings):
    job = lab.start(argv, **{**PATIENT, **settings})
    assert job.line() == "ready"
    return job


def caught(pid):
    """The standard signals that have a handler, as the kernel sees it."""
    mask = int(re.search(r"SigCgt:\s*(\w+)", Path(f"/proc/{pid}/status").read_text())[1], 16)
    return {number for number in range(1, 32) if mask >> (number - 1) & 1}


@pytest.mark.parametrize(("how", "extra"), [(SIGINT, ""), (SIGTERM, "managed"), (SIGHUP, "pinned")])
def test_a_fatal_signal_frees_every_kind_of_memory(lab, how, extra):
    argv = [program("every_memory"), extra]
    assert ready(lab, argv, shim=False).end(how) == -how
    stuck = lab.sim.used()
    assert stuck > 8 * MIB
    job = ready(lab, argv)
    assert (job.end(how), lab.sim.used(), job.messages()) == (-how, stuck, "")
    entry = lab.process(job.pid)
    assert (entry["state"], entry["release"]) == ("killed", "done")
    assert entry["signal"] == how
    assert entry["live_bytes"] > 8 * MIB


def test_release_off_frees_nothing(lab):
    job = ready(lab, [program("every_memory")], CUDACLEAN_RELEASE="off")
    held = lab.sim.used()
    assert (job.end(SIGTERM), lab.sim.used()) == (-SIGTERM, held)
    assert lab.process(job.pid)["release"] == "off"


def test_the_programs_handler_keeps_a_working_context(lab):
    handler = "signal.signal(signal.SIGTERM, lambda *_: (gpu.alloc(MIB), say('saved'), exit(5)))"
    for setup in (f"{handler}; start()", f"start(); {handler}"):
        job = ready(lab, script(lab, setup, "say('ready')", "while True: time.sleep(0.01)"))
        assert (job.end(SIGTERM), job.output(), lab.sim.used()) == (5, "saved\n", 0)


def test_keyboard_interrupt_survives_and_python_then_dies_by_sigint(lab):
    argv = script(
        lab,
        "start()",
        "try:",
        "    say('ready')",
        "    while True: time.sleep(0.01)",
        "finally: gpu.alloc(MIB); say('finally')",
    )
    for shim in (False, True):  # only the first run leaves memory taken
        job = ready(lab, argv, shim=shim)
        assert (job.end(SIGINT), job.output(), lab.sim.used()) == (-SIGINT, "finally\n", 2 * MIB)
        assert job.messages().endswith("KeyboardInterrupt\n")


def test_the_program_sees_and_restores_only_its_own_dispositions(lab):
    def lines(job):
        return list(iter(job.line, "ready"))

    job = lab.start([program("dispositions")], **PATIENT)
    seen = lines(job)
    assert (job.end(SIGTERM), lab.sim.used()) == (-SIGTERM, 0)
    assert seen == lines(lab.start([program("dispositions")], shim=False))


def test_an_ignored_signal_stays_ignored(lab):
    argv = script(
        lab,
        "signal.signal(signal.SIGHUP, signal.SIG_IGN); start()",
        "signal.signal(signal.SIGTERM, signal.SIG_IGN)",
        "say('ready'); input(); gpu.alloc(MIB)",
    )
    job = ready(lab, argv)
    job.send_signal(SIGHUP)
    job.send_signal(SIGTERM)
    job.tell()
    assert job.end() == 0


def test_the_programs_handler_still_interrupts_system_calls(lab):
    argv = script(
        lab,
        "start(); signal.signal(signal.SIGTERM, lambda *_: None); say('ready')",
        "libc = ctypes.CDLL(None, use_errno=True)",
        "say(libc.read(0, ctypes.create_string_buffer(1), 1), ctypes.get_errno()); input()",
    )
    job = ready(lab, argv)
    assert wait_until(lambda: job.send_signal(SIGTERM) or job.output()) == "-1 4\n"


def test_only_int_term_and_hup_are_taken(lab):
    job = ready(lab, [program("every_memory")])
    assert caught(job.pid) == {SIGINT, SIGTERM, SIGHUP}
    assert job.end(signal.SIGUSR1) == -signal.SIGUSR1


def test_a_process_without_cuda_gets_no_thread_handler_descriptor_or_file(lab):
    def traces(shim):
        job = ready(lab, script(lab, "say('ready'); input()"), shim=shim)
        listings = [sorted(os.listdir(f"/proc/{job.pid}/{part}")) for part in ("task", "fd")]
        return len(listings[0]), listings[1], caught(job.pid)

    assert traces(shim=True) == traces(shim=False)
    assert not lab.ledgers.exists()


@pytest.mark.parametrize("mask", [[], ["blocked"]])
@pytest.mark.parametrize("work", ["gpu", "naps", "forks"])
def test_busy_threads_see_nothing(lab, work, mask):
    job = ready(lab, [program("busy_threads"), work, *mask])
    assert (job.end(SIGTERM), job.output(), lab.sim.used()) == (-SIGTERM, "", 0)


def test_python_threads_run_no_finally_block(lab):
    argv = script(
        lab,
        "context = start()",
        "def train():",
        "    gpu.must(gpu.cuda.cuCtxSetCurrent(context))",
        "    try:",
        "        while True: gpu.free(gpu.alloc(MIB))",
        "    finally: say('finally')",
        "threading.Thread(target=train).start(); say('ready'); train()",
    )
    job = ready(lab, argv)
    assert (job.end(SIGTERM), job.output(), job.messages()) == (-SIGTERM, "", "")
    assert lab.sim.used() == 0


@pytest.mark.parametrize(
    ("action", "deadline", "release"),
    [("hang", "1s", "timed-out"), ("crash", "30s", "faulted"), ("error:999", "30s", "failed")],
)
def test_the_signal_stands_when_the_release_goes_wrong(lab, action, deadline, release):
    job = ready(
        lab,
        [program("every_memory")],
        CUDASIM_FAULTS=f"cuDevicePrimaryCtxReset={action}",
        CUDACLEAN_RELEASE_DEADLINE=deadline,
    )
    assert job.end(SIGTERM) == -SIGTERM
    assert lab.process(job.pid)["release"] == release


def test_a_thread_stuck_in_the_driver_does_not_keep_the_job_alive(lab):
    argv = script(lab, "start(); say('ready'); gpu.cuda.cuCtxSynchronize()")
    job = ready(lab, argv, CUDASIM_FAULTS="cuCtxSynchronize=hang", CUDACLEAN_RELEASE_DEADLINE="1s")
    wait_until(lambda: Path(f"/proc/{job.pid}/stat").read_text().rpartition(") ")[2][0] == "S")
    assert job.end(SIGTERM) == -SIGTERM
    assert lab.process(job.pid)["release"] == "threads-busy"


@pytest.mark.parametrize(
    ("crash", "how"), [("ctypes.string_at(8)", signal.SIGSEGV), ("os.abort()", signal.SIGABRT)]
)
def test_no_driver_call_follows_a_crash(lab, crash, how):
    trace = lab.folder / "trace"
    argv = script(lab, "start(); say('ready'); input()", crash)
    job = ready(lab, ["prlimit", "--core=0", *argv], CUDASIM_TRACE=trace)
    calls = trace.read_text()
    job.tell()
    assert (job.end(), trace.read_text()) == (-how, calls)
    assert lab.process(job.pid)["state"] == "killed"


def test_pid_1_survives_the_signal_and_keeps_its_context(lab):
    argv = script(
        lab,
        "address = gpu.start() and gpu.alloc(MIB)",
        "os.kill(os.getpid(), signal.SIGTERM); gpu.free(address); say(os.getpid())",
    )
    result = lab.run(["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc", *argv])
    assert (result.returncode, result.stdout, result.stderr) == (0, "1\n", "")


def test_a_signal_releases_after_the_main_thread_has_left(lab):
    job = ready(lab, [program("main_leaves"), "context"])
    assert (job.end(SIGTERM), lab.sim.used()) == (-SIGTERM, 0)


@pytest.mark.parametrize("sender", [[], ["thread"]])
@pytest.mark.parametrize("how", ["kill", "killpg", "raise", "unblock"])
def test_a_signal_to_oneself_does_not_return(lab, how, sender):
    result = lab.run([program("signals_itself"), how, *sender], **PATIENT)
    assert (result.returncode, result.stdout) == (-SIGTERM, "")
