"""holder.py BYTES WORKERS: allocates, forks idle workers, and exits with 3 when given a line."""

import multiprocessing
import os
import signal
import sys
import time

from driver import allocate, report, start

signal.signal(signal.SIGINT, signal.SIG_DFL)
start()
allocate(int(sys.argv[1]))
started = multiprocessing.get_context("fork").Semaphore(0)
for _ in range(int(sys.argv[2])):
    if os.fork() == 0:
        started.release()
        time.sleep(600)
        os._exit(0)
    started.acquire()
report("ready")
input()
sys.exit(3)
