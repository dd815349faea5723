"""`reap --unattended` ends only what has long been idle, and tells the journal."""

import signal
import time

import pytest
from lab import MIB, alive, wait_until
from programs.orphans import WORK, Family, reap


def abandon(lab, steps=WORK, **settings):
    family = Family(lab, f"mp-spawn[ {steps} ] stay", **{"shim": False, **settings})
    pid = family.next_pid()
    family.kill_launcher()
    return pid


def test_a_holder_is_ended_only_after_runs_have_seen_it_idle(lab):
    pid = abandon(lab)
    for _ in range(2):
        (holder,) = reap(lab, "--yes", "--unattended")["postponed"]
        assert holder["evidence"][-1].endswith("is ended after 10 min") and alive(pid)
    time.sleep(1)
    result = lab.cudaclean("reap", "--yes", "--unattended", "--idle", "1s")
    assert (result.returncode, lab.sim.used()) == (0, 0)
    assert result.stderr.startswith(f"<5>sent SIGTERM to pid {pid} of user ")


def test_work_between_two_runs_starts_the_wait_again(lab):
    code = """
        import gpu, os, signal, time
        def work(*_):
            while time.process_time() < 1:
                pass
            gpu.say("worked")
        gpu.start(); gpu.alloc(gpu.MIB)
        if os.fork() == 0:
            time.sleep(600)
        if os.fork() == 0:
            signal.signal(signal.SIGUSR1, work)
            gpu.say(os.getpid())
            time.sleep(600)
    """
    job = lab.start(lab.script(code), shim=False)
    pid = job.line()
    job.end()
    assert len(reap(lab, "--yes", "--idle", "1s")["postponed"]) == 2
    lab.run(["kill", f"-{int(signal.SIGUSR1)}", pid], shim=False)
    assert job.line() == "worked"
    assert len(reap(lab, "--yes", "--idle", "1s")["postponed"]) == 2
    time.sleep(1)
    assert (len(reap(lab, "--yes", "--idle", "1s")["holders"]), lab.sim.used()) == (2, 0)


@pytest.mark.parametrize("shim", [True, False], ids=["preload", "no shim"])
@pytest.mark.parametrize("word", ["report", " Report ", "a typo"])
def test_a_job_that_asked_only_for_reports_is_left(lab, shim, word):
    pid = abandon(lab, shim=shim, CUDACLEAN_ORPHANS=word)
    (holder,) = wait_until(lambda: reap(lab, "--yes", "--unattended", "--idle", "0")["postponed"])
    assert "CUDACLEAN_ORPHANS=" in holder["evidence"][-1] and alive(pid)
    reap(lab, "--yes")
    assert not alive(pid)


def test_the_timers_own_setting_counts_too(lab):
    abandon(lab)
    words = ["reap", "--yes", "--unattended", "--idle", "0"]
    result = lab.cudaclean(*words, CUDACLEAN_ORPHANS="report")
    assert ("nothing is ended" in result.stderr, lab.sim.used()) == (True, MIB)


def test_with_nowhere_to_note_idleness_it_says_so_and_ends_nothing(lab):
    abandon(lab)
    for _ in range(2):
        result = lab.cudaclean("reap", "--yes", "--idle", "1ms", CUDACLEAN_DIR="/proc/none")
        assert ("cannot note here" in result.stderr, lab.sim.used()) == (True, MIB)
