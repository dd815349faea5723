"""trainer.py LOG SAVE: logs to a file that it opened with "w", and saves shards when SAVE says.

SAVE is "on-term", "at-exit", or "at-once", which leaves SIGTERM at its default.
"""

import atexit
import os
import signal
import sys
import time

import gpu

SHARDS, PIECES = 3, 10


def save(*_):
    for shard in range(SHARDS):
        with open(f"shard{shard}.pt", "wb", buffering=0) as file:
            if sys.argv[2] == "at-once" and shard == 0:
                gpu.say(os.getpid())
            for _ in range(PIECES):
                file.write(b"x")
                time.sleep(0.05)
        if sys.argv[2] != "at-once":
            time.sleep(0.5)


def train():
    gpu.start()
    gpu.alloc(gpu.MIB)
    with open(sys.argv[1], "w", buffering=1) as log:
        if sys.argv[2] == "at-exit":
            atexit.register(lambda: (save(), time.sleep(600)))
            return
        if sys.argv[2] == "at-once":
            save()
        else:
            signal.signal(signal.SIGTERM, lambda *_: (save(), sys.exit()))
            gpu.say(os.getpid())
        for step in range(400):
            print("step", step, file=log)
            time.sleep(0.05)
        print("no TERM came", file=log)


train()
