"""Usage: compared.py MODEL TOOL. Trains under that tool, and prints what it found as JSON."""

import contextlib
import json
import os
import statistics
import sys

import tensor_turns
import torch
from torch.distributed._tools.mem_tracker import MemTracker

name, tool = sys.argv[1:]
found = {"pid": os.getpid()}
if tool == "snapshot":
    torch.cuda.memory._record_memory_history()
_, optimizer, model = getattr(tensor_turns, name)()
tracker = MemTracker()
if tool == "memtracker":
    tracker.track_external(model, optimizer)

with tracker if tool == "memtracker" else contextlib.nullcontext():
    seconds = []
    for _ in range(30 if tool == "memtracker" else 500):
        seconds.append(tensor_turns.step(name))
        tracker.reset_mod_stats()
found["seconds"] = statistics.median(seconds)

if tool == "memtracker":
    at_peak = tracker.get_tracker_snapshot("peak")[torch.device("cuda", 0)]
    found["roles"] = {getattr(role, "value", role): size for role, size in at_peak.items()}
    found["peak"] = found["roles"]["Total"]
if tool == "snapshot":
    level = found["peak"] = 0
    for event in torch.cuda.memory._snapshot()["device_traces"][0]:
        level += {"alloc": 1, "free_completed": -1}.get(event["action"], 0) * event["size"]
        found["peak"] = max(found["peak"], level)
print(json.dumps(found))
