"""launcher.py BYTES HOW: starts two ranks with contexts of their own; exits with 3 on a line.

HOW is "spawn", for multiprocessing's workers, or "detached", for sessions of their own.
"""

import multiprocessing
import subprocess
import sys
import time

from driver import allocate, report, start


def rank(size, say_ready):
    start()
    allocate(size)
    say_ready("ready")
    time.sleep(600)


def spawned_rank(size, pipe):
    rank(size, pipe.send)


def main(size, how):
    if how == "rank":
        rank(size, report)
    for _ in range(2):
        if how == "spawn":
            ours, theirs = multiprocessing.Pipe()
            context = multiprocessing.get_context("spawn")
            context.Process(target=spawned_rank, args=(size, theirs), daemon=True).start()
            theirs.close()
            ours.recv()
        else:
            argv = [sys.executable, __file__, str(size), "rank"]
            child = subprocess.Popen(argv, stdout=subprocess.PIPE, start_new_session=True)
            if not child.stdout.readline():
                sys.exit("a rank failed")
    report("ready")
    input()
    sys.exit(3)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
