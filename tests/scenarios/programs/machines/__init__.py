"""Jobs and questions for the tests of what real machines do."""

import json
import signal

from lab import CONTEXT, MIB

TAKEN = 64 * MIB + CONTEXT
# It does what its argument says, and then prints its PID.
JOB = """
    import gpu, os, sys, time
    gpu.start(); gpu.alloc(64 << 20)
    def fork():
        if os.fork() == 0:
            time.sleep(600)
    exec(sys.argv[1])
    gpu.say(os.getpid())
    time.sleep(600)
"""


def command(lab, then="pass"):
    return [*lab.script(JOB), then]


def running(lab, then="pass", **settings):
    job = lab.start(command(lab, then), **{"shim": False, **settings})
    job.line()
    return job


def killed(lab, then="pass", **settings):
    """Returns its PID."""
    job = running(lab, then, **settings)
    job.end(signal.SIGKILL)
    return job.pid


def ask(lab, *words, **settings):
    """A command's exit status and its JSON."""
    result = lab.cudaclean(*words, "--json", **settings)
    assert result.stdout, result.stderr
    return result.returncode, json.loads(result.stdout)


def samples(page):
    pairs = (line.rsplit(maxsplit=1) for line in page.splitlines() if not line.startswith("#"))
    return {name.replace("cudaclean_", ""): int(value) for name, value in pairs}
