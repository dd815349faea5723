"""array_library.py MODULE COUNT: keeps COUNT floats on the GPU with cupy or jax.numpy."""

import importlib
import sys

from driver import report

numpy = importlib.import_module(sys.argv[1])
array = numpy.ones(int(sys.argv[2]), dtype="float32")
report(float(array.max()))
input()
