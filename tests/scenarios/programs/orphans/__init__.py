"""Families of processes, for the tests of the launcher watch."""

import signal
import sys
from pathlib import Path

from lab import program

FAMILY = Path(__file__).with_name("family.py")
CONTAINER = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc"]
KERNELS = ["this", "no-info", "no-pidfd"]


class Family:
    """A launcher and its descendants. See family.py for the steps."""

    def __init__(self, lab, steps, kernel="this", before=(), **settings):
        older = [] if kernel == "this" else [program("older_kernel"), kernel]
        argv = [*older, *before, sys.executable, FAMILY, *steps.split()]
        self.job = lab.start(argv, **settings)

    def next_pid(self):
        return int(self.job.line())

    def kill_launcher(self):
        assert self.job.end(signal.SIGKILL) == -signal.SIGKILL
