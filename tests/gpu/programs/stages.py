"""stages.py BYTES: goes through a job's life, and waits for a line after each stage."""

import ctypes
import os
import sys
import time

from driver import allocate, call, report, start


def reached(stage):
    report([stage, os.getpid()])
    input()


reached("start")
if ctypes.CDLL("libnvidia-ml.so.1").nvmlInit_v2() != 0:
    sys.exit("nvmlInit failed")
reached("nvmlInit")
call("cuInit", 0)
reached("cuInit")
start()
allocate(int(sys.argv[1]))
reached("context")
call("cuMemHostAlloc", ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(6 << 20), 0)
reached("pinned")
if os.fork() == 0:
    report(["fork", os.getpid()])
time.sleep(600)
