"""mappings_only.py BYTES: forks a child that closes its device files but keeps their mappings."""

import contextlib
import os
import sys
import time
from pathlib import Path

from driver import allocate, report, start

devices = os.path.realpath(os.environ.get("CUDACLEAN_DEVICE_DIR", "/dev")) + "/nvidia"
start()
allocate(int(sys.argv[1]))
if os.fork() == 0:
    closed = 0
    for name in os.listdir("/proc/self/fd"):
        with contextlib.suppress(FileNotFoundError):
            if os.readlink(f"/proc/self/fd/{name}").startswith(devices):
                os.close(int(name))
                closed += 1
    mappings = Path("/proc/self/maps").read_text().count(f" {devices}")
    report({"closed": closed, "mappings": mappings})
time.sleep(600)
