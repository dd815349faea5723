"""python_pairs.py PAIR NATIVE_FRAMES: prints the nanoseconds of a pair under 10 Python frames."""

import ctypes
import sys
import threading
import time

COUNT = 200_000
pairs = ctypes.CDLL("libpairs.so")


def descend(frames):
    if frames > 1:
        return descend(frames - 1)
    started = time.perf_counter_ns()
    pairs.make_pairs(int(sys.argv[1]), int(sys.argv[2]), ctypes.c_long(COUNT))
    return (time.perf_counter_ns() - started) / COUNT


threading.Thread().start()  # as with a real driver, so that glibc's locks are real
pairs.use_gpu()
print(descend(9))
