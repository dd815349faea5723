"""Families of processes, for the tests of the launcher watch."""

import json
import signal
import sys
import time
from pathlib import Path

from lab import CUDACLEAN, alive, program, wait_until

FAMILY = Path(__file__).with_name("family.py")
CONTAINER = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc"]
KERNELS = ["this", "no-info", "no-pidfd"]
WORK = "cuda pid stay"


def on_kernel(kernel):
    return [] if kernel == "this" else [program("older_kernel"), kernel]


class Family:
    """A launcher and its descendants. See family.py for the steps."""

    def __init__(self, lab, steps, kernel="this", before=(), **settings):
        argv = [*on_kernel(kernel), *before, sys.executable, FAMILY, *steps.split()]
        self.job = lab.start(argv, **settings)

    def next_pid(self):
        return int(self.job.line())

    def kill_launcher(self):
        assert self.job.end(signal.SIGKILL) == -signal.SIGKILL


def let_the_watchers_look(lab):
    """A worker that is abandoned later shows that they have had their turn."""
    control = Family(lab, f"fork[ {WORK} ] stay")
    abandoned = control.next_pid()
    control.kill_launcher()
    wait_until(lambda: not alive(abandoned))
    time.sleep(0.3)


def reap(lab, *words, kernel="this"):
    result = lab.run([*on_kernel(kernel), CUDACLEAN, "reap", "--json", *words], shim=False)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)
