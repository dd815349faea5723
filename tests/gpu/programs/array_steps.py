"""array_steps.py MODULE: a healthy loop with cupy or jax.numpy."""

import importlib
import sys

numpy = importlib.import_module(sys.argv[1])
weights = numpy.ones((1024, 1024), dtype="float32")
for _ in range(200):
    weights = numpy.tanh(weights @ weights)
    float(weights.sum())
