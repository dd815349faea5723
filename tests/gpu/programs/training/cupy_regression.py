"""Logistic regression by gradient descent, on CuPy's arrays."""

import cupy
import numpy

samples = cupy.asarray(numpy.random.randn(4096, 256).astype("float32"))
labels = (samples[:, :1] > 0).astype("float32")
weights = cupy.zeros((256, 1), "float32")
for _ in range(50):
    errors = 1 / (1 + cupy.exp(-samples @ weights)) - labels
    weights -= 0.5 * samples.T @ errors / len(samples)
print("loss", float((errors**2).mean()))
print("reserved", cupy.get_default_memory_pool().total_bytes())
