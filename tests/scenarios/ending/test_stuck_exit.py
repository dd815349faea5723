"""A process that hangs on its way out shows as exiting, and a deadline ends it."""

import pytest
from lab import MIB, alive, program, wait_until

PRELUDE = """
import atexit, gpu, multiprocessing, sys, threading, time
def hang():
    gpu.say("hanging")
    time.sleep(600)
context = gpu.start()
gpu.alloc(gpu.MIB)
"""
PYTHON_HANGS = {
    "thread": "threading.Thread(target=hang).start()",
    "atexit": "atexit.register(hang)",
    "sys.exit": "atexit.register(hang); sys.exit(3)",
    "join": "multiprocessing.get_context('fork').Process(target=hang).start()",
}
DEADLINE = {"CUDACLEAN_EXIT_DEADLINE": "300ms"}


def assert_stuck(lab, job):
    assert job.line() == "hanging"
    wait_until(lambda: lab.process(job.pid)["state"] == "exiting")
    findings = lab.inspect("--stuck-after", "0s")["findings"]
    assert [f["pid"] for f in findings if f["kind"] == "stuck-exiting"] == [job.pid]
    assert alive(job.pid) and job.messages() == ""


@pytest.mark.parametrize("way", ["return", "exit", "thread", "destructor"])
def test_a_c_program_keeps_its_status_and_output(lab, way):
    argv = [program("hangs_at_exit"), way]
    plain = lab.start(argv, shim=False, **DEADLINE)
    assert (plain.line(), lab.sim.used()) == ("hanging", MIB)
    assert_stuck(lab, lab.start(argv))
    held = lab.sim.used()
    result = lab.run(argv, CUDACLEAN_RELEASE="on", **DEADLINE)
    assert (result.returncode, result.stdout, lab.sim.used()) == (7, "hanging\nbuffered", held)
    assert "CUDACLEAN_EXIT_DEADLINE" in result.stderr
    assert lab.process(result.pid)["release"] == "done"
    assert alive(plain.pid)


@pytest.mark.parametrize("way", PYTHON_HANGS)
def test_python_shows_as_exiting_and_is_ended(lab, way):
    argv = lab.script(PRELUDE + PYTHON_HANGS[way])
    overdue = lab.start(argv, **DEADLINE)
    assert overdue.end() == 124
    assert lab.process(overdue.pid)["release"] == "not-needed"
    assert_stuck(lab, lab.start(argv))


def test_pythons_own_buffers_are_flushed(lab):
    code = "atexit.register(lambda: (print('late'), hang()))"
    result = lab.run(lab.script(PRELUDE + code), PYTHONUNBUFFERED=None, **DEADLINE)
    assert (result.returncode, result.stdout) == (124, "hanging\nlate\n")


@pytest.mark.parametrize("step", ["pass", "gpu.free(gpu.alloc(1)); time.sleep(0.02)"])
def test_a_thread_that_trains_on_after_main_returns_is_healthy(lab, step):
    code = f"""
def train():
    gpu.cuda.cuCtxSetCurrent(context)
    end = time.monotonic() + 1.5
    while time.monotonic() < end: {step}
    print("trained")
threading.Thread(target=train).start()
"""
    result = lab.run(lab.script(PRELUDE + code), CUDACLEAN_EXIT_DEADLINE="700ms")
    assert (result.returncode, result.stdout, result.stderr) == (0, "trained\n", "")


def test_a_program_that_only_waits_is_not_exiting(lab):
    result = lab.run(lab.script(PRELUDE + "time.sleep(0.8)"), **DEADLINE)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("way", ["thread", "sys.exit"])
def test_a_stuck_exit_is_seen_on_each_version(lab, python, way):
    argv = [python, lab.script(PRELUDE + PYTHON_HANGS[way])[1]]
    assert lab.start(argv, **DEADLINE).end() == 124
    assert_stuck(lab, lab.start(argv))
