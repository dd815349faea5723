"""Keeps a job's Python threads still while the shim searches it.

So the program cannot let go of a tensor that the search is holding, and starts no backward()
while graphs are read. No garbage is collected meanwhile, so none of its finalizers runs.
"""

from __future__ import annotations

import _thread
import gc
import os
import sys
import time

LONGEST = 2.5  # seconds, after which a waiting thread gets the GIL all the same


def _disarm_waiters(interval: float) -> None:
    """A thread that was waiting already would ask for the GIL after the old interval, unless the
    GIL has changed hands by then."""
    handed_back = _thread.allocate_lock()
    handed_back.acquire()
    try:
        _thread.start_new_thread(handed_back.release, ())
    except RuntimeError:  # Python is exiting, so that thread gets its turn now
        until = time.monotonic() + 2 * min(interval, 0.01)
        while time.monotonic() < until:
            pass
    else:
        handed_back.acquire()


class Pause:
    def __init__(self) -> None:
        self._interval: float | None = None
        self._collects = False
        os.register_at_fork(after_in_child=self._restore)

    def begin(self) -> None:
        self._interval = self._interval or sys.getswitchinterval()
        sys.setswitchinterval(LONGEST)
        _disarm_waiters(self._interval)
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
