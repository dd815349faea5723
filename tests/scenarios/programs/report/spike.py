"""Holds 8 MiB throughout and 24 MiB more for an instant, then leaves 4 MiB more behind."""

import json
import sys
import time

import gpu


def load_weights():
    return gpu.alloc(8 * gpu.MIB)


def evaluate(_):
    gpu.free(gpu.alloc(24 * gpu.MIB))


def keep_batch():
    return gpu.alloc(4 * gpu.MIB)


gpu.start(int(sys.argv[1]))
weights = load_weights()
time.sleep(0.05)
json.loads("{}", object_hook=evaluate)  # through frames that are not the user's
time.sleep(0.05)
keep_batch()
gpu.say("ready")
sys.stdin.readline()
gpu.free(weights)
