"""Keeps a job's Python threads still while the shim searches it.

So the program cannot let go of a tensor that the search is holding, and does not see the two settings
that are changed meanwhile. No garbage is collected either, so none of its finalizers runs.
"""

from __future__ import annotations

import gc
import os
import sys
import time

LONGEST = 4.0  # seconds, after which a waiting thread gets the GIL all the same


class Pause:
    def __init__(self) -> None:
        self._interval: float | None = None
        self._collects = False
        os.register_at_fork(after_in_child=self._restore)

    def begin(self) -> None:
        self._interval = interval = self._interval or sys.getswitchinterval()
        sys.setswitchinterval(LONGEST)
        # A thread that was waiting already gets one more turn, after the old interval.
        until = time.monotonic() + min(interval, 0.02) + 0.001
        while time.monotonic() < until:
            pass
        self._collects |= gc.isenabled()
        gc.disable()

    def end(self) -> None:
        threads = len(sys._current_frames())  # which can deadlock if it starts a collection
        self._restore()
        # Each release of the GIL wakes one of the threads that are waiting with the long interval.
        for _ in range(min(threads, 16)):
            time.sleep(0)

    def _restore(self) -> None:
        if self._collects:
            gc.enable()
        if self._interval is not None and sys.getswitchinterval() == LONGEST:
            sys.setswitchinterval(self._interval + 1e-7)  # it is cut to whole microseconds
        self._interval, self._collects = None, False


pause = Pause()
