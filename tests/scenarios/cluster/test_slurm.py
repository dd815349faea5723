"""The task prolog, the epilog and `reap --slurm-job`, also under a real Slurm."""

import json
import os
import shlex
import signal
from pathlib import Path

import pytest
from lab import MIB, alive, wait_until
from programs.cluster.slurm import Slurm, install

# Its worker starts a session and has a context of its own, as a model server's does.
DETACHES = """
    import gpu, os, sys, time
    if os.fork() == 0:
        os.setsid()
        gpu.start(); gpu.alloc(int(sys.argv[1]) << 20)
        if sys.argv[2:]:
            open("/proc/self/comm", "w").write(sys.argv[2])
        gpu.say(os.getpid())
    time.sleep(600)
"""
HOLDS = "import gpu; gpu.start(); gpu.alloc(8 << 20); gpu.say('ready'); input()"
RETITLED = "import setproctitle; setproctitle.setproctitle('worker ' * 999); " + HOLDS


@pytest.fixture
def slurm(lab):
    cluster = Slurm(lab)
    try:
        cluster.start()
        yield cluster
    finally:
        cluster.stop()


def holder(lab, job_id, code=HOLDS):
    job = lab.start(lab.script(code), shim=False, SLURM_JOB_ID=job_id)
    assert job.line() == "ready"
    return job


def test_cancelling_one_of_two_jobs_frees_only_its_memory(lab, slurm):
    script = lab.script(DETACHES)
    bare, left = slurm.submit([*script, "16"], CUDACLEAN_PRELOAD="off")
    first, first_worker = slurm.submit([*script, "64"], CUDACLEAN_ORPHANS="report")
    second, second_worker = slurm.submit([*script, "8"], LD_PRELOAD="libm.so.6")
    assert {entry["pid"] for entry in lab.inspect()["processes"]} == {first_worker, second_worker}
    environment = Path(f"/proc/{second_worker}/environ").read_text()
    assert "\0LD_PRELOAD=libm.so.6:/" in f"\0{environment}"
    assert "SINGULARITYENV_LD_PRELOAD=libm.so.6\0" in environment
    assert "APPTAINERENV_CUDACLEAN_HIDE=${LD_PRELOAD=}\0" in environment
    assert {holder["verdict"] for holder in lab.inspect()["holders"]} == {"in-use"}

    slurm.cancel(bare)
    assert (alive(left), lab.sim.used()) == (True, 88 * MIB)

    slurm.use_epilog(True)
    slurm.cancel(first)
    assert lab.sim.used_by_pid() == {left: 16 * MIB, second_worker: 8 * MIB}
    assert f"pid {first_worker} ended on SIGTERM" in slurm.log.read_text()
    assert (slurm.jobs(), slurm.node_state()) == ([second], "mixed")

    running = lab.cudaclean("reap", "--yes", "--slurm-job", second)
    assert (running.returncode, "Use scancel" in running.stderr) == (2, True)

    # The cancelled job's number, in a process that another job runs.
    _, heir = slurm.submit(["env", f"SLURM_JOB_ID={first}", *script, "4"])
    assert lab.cudaclean("reap", "--yes", "--slurm-job", first).returncode == 0
    assert alive(heir) and alive(second_worker)


def test_the_node_is_drained_when_memory_does_not_come_back(lab, slurm):
    slurm.use_epilog(True)
    job, protected = slurm.submit([*lab.script(DETACHES), "64", "orted"], CUDACLEAN_PRELOAD="off")
    slurm.run("scancel", job)
    wait_until(lambda: slurm.node_state().startswith("drain"))
    assert (alive(protected), lab.sim.used()) == (True, 64 * MIB)
    assert f"will not end pid {protected}: it is an MPI daemon" in slurm.log.read_text()


def test_a_slow_release_is_waited_for_and_one_that_never_ends_drains(lab, slurm):
    holds = lab.script(DETACHES.replace("os.fork() == 0", "True").replace("os.setsid()", "pass"))
    slurm.use_epilog(True)
    slow, _ = slurm.submit([*holds, "64"], CUDASIM_RELEASE_DELAY="3s", CUDACLEAN_PRELOAD="off")
    slurm.cancel(slow)
    assert (lab.sim.used(), slurm.node_state()) == (0, "idle")

    slurm.use_epilog(True, CUDACLEAN_RELEASE_WAIT="1s")
    job, pid = slurm.submit([*holds, "64"], CUDASIM_RELEASE_DELAY="forever", CUDACLEAN_PRELOAD="0")
    slurm.run("scancel", job)
    wait_until(lambda: slurm.node_state().startswith("drain"))
    assert f"still releasing 80.0 MiB of pid {pid}" in slurm.log.read_text()


def test_the_job_and_the_user_must_both_match(lab):
    ours, others = holder(lab, 7), [holder(lab, 77), holder(lab, None)]

    def reap(*words):
        result = lab.cudaclean("reap", "--json", "--slurm-job", 7, *words)
        assert result.returncode == 0, result.stderr
        return [entry["pid"] for entry in json.loads(result.stdout)["holders"]]

    assert reap("--yes", "--user", os.geteuid() + 1) == []
    assert (reap(), ours.poll()) == ([ours.pid], None)
    assert reap("--yes", "--user", os.geteuid()) == [ours.pid]
    assert ours.end() == -signal.SIGTERM
    assert [job.poll() for job in others] == [None, None]


def test_memory_that_a_process_outside_the_job_keeps_is_a_failure(lab):
    code = """
        import gpu, os, subprocess
        gpu.start(); gpu.alloc(8 << 20)
        del os.environ["SLURM_JOB_ID"]
        subprocess.Popen(["sleep", "600"], close_fds=False)
        gpu.say("ready"); input()
    """
    job = lab.start(lab.script(code), shim=False, SLURM_JOB_ID=7, CUDASIM_CLOEXEC=0)
    assert job.line() == "ready"
    result = lab.cudaclean("reap", "--yes", "--slurm-job", 7)
    assert (result.returncode, lab.sim.used()) == (1, 8 * MIB)
    assert "its memory is not back" in result.stderr


def test_a_bad_request_ends_nothing(lab):
    job = holder(lab, 7)
    for words in ([""], ["7x"], ["7", "--pid", job.pid], ["7", "--user", "no such user"]):
        assert lab.cudaclean("reap", "--yes", "--slurm-job", *words).returncode == 2, words
    assert lab.cudaclean("reap", "--yes", "--user", os.geteuid()).returncode == 2
    assert job.poll() is None


def test_the_prolog_adds_the_shim_once_and_never_fails(lab):
    def prolog(share, **settings):
        result = lab.run([share / "slurm-task-prolog.sh"], shim=False, **settings)
        assert result.returncode == 0
        return result.stdout

    share, shim = install(lab.folder / "prefix"), lab.folder / "prefix/lib/libcudaclean.so"
    assert prolog(share, PATH="/nowhere").startswith(f"export LD_PRELOAD={shim}\n")
    assert prolog(share, LD_PRELOAD=shim) == ""
    assert prolog(share, LD_PRELOAD="libm.so.6\nexport A=b") == ""
    assert prolog(install(lab.folder / "a space")) == ""
    incomplete = install(lab.folder / "incomplete")
    (incomplete / "preload.sh").unlink()
    assert prolog(incomplete) == ""
    shim.unlink()
    (lab.folder / "prefix/bin/cudaclean").unlink()
    assert prolog(share) == ""


def test_a_broken_install_is_logged_and_drains_nothing(lab):
    share, log = install(lab.folder / "prefix"), lab.folder / "log"
    (lab.folder / "prefix/bin/cudaclean").unlink()
    job = {"SLURM_JOB_ID": 7, "SLURM_JOB_UID": os.geteuid(), "CUDACLEAN_EPILOG_LOG": log}
    assert lab.run([share / "slurm-epilog.sh"], shim=False, **job).returncode == 0
    assert "job 7, status 127" in log.read_text()


def epilog(lab, **job):
    """Returns its log."""
    share, log = install(lab.folder / "prefix"), lab.folder / "log"
    job.update(SLURM_JOB_UID=os.geteuid(), CUDACLEAN_EPILOG_LOG=log)
    assert lab.run([share / "slurm-epilog.sh"], shim=False, **job).returncode == 0
    return log.read_text()


def test_the_job_of_a_retitled_holder_is_found(lab):
    ours, other = holder(lab, 7, RETITLED), holder(lab, 8, RETITLED)
    assert b"SLURM_JOB_ID" not in Path(f"/proc/{ours.pid}/environ").read_bytes()
    assert f"pid {ours.pid} ended" in epilog(lab, SLURM_JOB_ID=7, SLURM_JOB_SLUID="s5K1KKYAYG5D00")
    assert (ours.end(), other.poll()) == (-signal.SIGTERM, None)


def test_the_epilog_says_when_it_cannot_tell_a_holders_job(lab):
    unknown = holder(lab, None)
    assert f"cannot tell the Slurm job of pid {unknown.pid}" in epilog(lab, SLURM_JOB_ID=7)
    assert unknown.poll() is None


@pytest.mark.parametrize("start", ["{}", "setsid --fork {} </dev/null"])
def test_without_cgroups_what_runs_in_a_jobs_old_tmux_is_left(lab, start):
    """The user has come back to that tmux from another job, and started a trainer."""
    tmux = ["tmux", "-f", "/dev/null", "-S", "socket"]
    left_over = holder(lab, 7)
    lab.run([*tmux, "new-session", "-d", "sh"], shim=False, SLURM_JOB_ID=7)
    trainer = lab.script("import gpu, time; gpu.start(); gpu.alloc(1 << 20); time.sleep(600)")
    lab.run([*tmux, "send-keys", start.format(shlex.join(trainer)), "Enter"], shim=False)
    (pid,) = wait_until(lambda: set(lab.sim.used_by_pid()) - {left_over.pid})
    assert f"cannot tell the Slurm job of pid {pid}" in epilog(lab, SLURM_JOB_ID=7)
    assert (left_over.end(), alive(pid)) == (-signal.SIGTERM, True)
