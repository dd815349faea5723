"""Holds 64 MiB and prints its PID. Its arguments say how it differs."""

import ctypes
import os
import signal
import sys
import time
from pathlib import Path

import gpu

options = dict(word.partition("=")[::2] for word in sys.argv[1:])
if "session" in options:
    os.setsid()
if "name" in options:
    ctypes.CDLL(None).prctl(15, options["name"].encode())  # PR_SET_NAME
for name in filter(None, options.get("handle", "").split(",")):
    signal.signal(signal.Signals[name], lambda number, _: gpu.say(signal.Signals(number).name))
if "after" in options:
    gpu.say(os.getpid())
    while not Path(options["after"]).exists():
        time.sleep(0.01)
if "idle" not in options:
    gpu.start()
    gpu.alloc(64 * gpu.MIB)
gpu.say(os.getpid())
while True:
    time.sleep(0.05)
