"""pins.py BYTES PINNED_BYTES WORKERS: allocates, pins host memory, and forks idle workers.

It reports the driver's code for the pinning.
"""

import ctypes
import multiprocessing
import os
import sys
import time

from driver import allocate, cuda, report, start

PIECE = 256 << 20

size, pinned, workers = map(int, sys.argv[1:])
start()
allocate(size)
for _ in range(pinned // PIECE):
    if error := cuda.cuMemHostAlloc(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(PIECE), 0):
        report(error)
        sys.exit(1)
started = multiprocessing.get_context("fork").Semaphore(0)
for _ in range(workers):
    if os.fork() == 0:
        started.release()
        time.sleep(600)
        os._exit(0)
    started.acquire()
report(0)
time.sleep(600)
