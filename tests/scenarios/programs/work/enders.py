"""Each way in which cudaclean comes to end a process. That prints its PID when it is ready."""

import signal

from lab import CUDACLEAN, alive, wait_until

TORCHRUN = """
    import os, subprocess, sys
    env = dict(os.environ, TORCHELASTIC_RUN_ID="none", TORCHELASTIC_RESTART_COUNT="0")
    subprocess.run(sys.argv[1:], env=env)
"""


def under_run(lab, argv, grace="0.3", **settings):
    options = ["--grace", grace] if grace else []
    job = lab.start([CUDACLEAN, "run", *options, "--", *argv], shim=False, **settings)
    return job, int(job.line())


def orphan(lab, argv, **settings):
    job = lab.start([*lab.script(TORCHRUN), *argv], **settings)
    pid = int(job.line())
    job.end(signal.SIGKILL)
    return job, pid


def end_by_signal_to_run(lab, argv):
    job, _ = under_run(lab, argv)
    job.end(signal.SIGTERM)


def end_by_signal_to_the_group(lab, argv):
    """The wrapper dies at once."""
    job, _ = under_run(lab, ["sh", "-c", '"$@"; exit', "sh", *argv])
    lab.run(["sh", "-c", f"kill -TERM -{job.pid}; sleep 0.2"], shim=False)
    job.end()


def end_with_the_command(lab, argv):
    job, _ = under_run(lab, ["sh", "-c", '"$@" & read line', "sh", *argv])
    job.tell()
    job.end()


def end_by_the_watch(lab, argv):
    _, pid = orphan(lab, argv, CUDACLEAN_GRACE="0.3")
    wait_until(lambda: not alive(pid))


def end_by_reap(lab, argv):
    _, pid = orphan(lab, argv, CUDACLEAN_ORPHANS="report")
    wait_until(lambda: lab.inspect()["holders"][0]["verdict"] == "abandoned")
    assert lab.cudaclean("reap", "--yes", "--grace", "0.3").returncode == 0
    assert not alive(pid)


OUR_OWN_TERM = [end_with_the_command, end_by_the_watch, end_by_reap]
