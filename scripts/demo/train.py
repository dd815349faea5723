"""train.py BYTES: fits a line to batches from forked workers, with its buffers on the GPU."""

from __future__ import annotations

import array
import itertools
import multiprocessing
import random
import sys
from typing import Any

from cuda.bindings import driver

BATCH = 256


def checked(result: tuple[Any, ...]) -> Any:
    if result[0] != driver.CUresult.CUDA_SUCCESS:
        sys.exit(f"train.py: {result[0].name}")
    return result[-1]


def load_batches(batches: Any) -> None:
    while True:
        inputs = [random.uniform(-1, 1) for _ in range(BATCH)]
        batches.put([(x, 3 * x + 1) for x in inputs])


def main() -> None:
    checked(driver.cuInit(0))
    checked(driver.cuCtxSetCurrent(checked(driver.cuDevicePrimaryCtxRetain(0))))
    quarter = int(sys.argv[1]) // 4
    weights = checked(driver.cuMemAlloc(quarter))
    activations = checked(driver.cuMemAlloc(3 * quarter))

    fork = multiprocessing.get_context("fork")
    batches = fork.Queue(4)
    for _ in range(2):
        fork.Process(target=load_batches, args=(batches,), daemon=True).start()

    slope = offset = 0.0
    for step in itertools.count(1):
        batch = batches.get()
        errors = array.array("f", (slope * x + offset - y for x, y in batch))
        slope -= 0.2 * sum(error * x for error, (x, _) in zip(errors, batch)) / BATCH
        offset -= 0.2 * sum(errors) / BATCH
        checked(driver.cuMemcpyHtoD(activations, errors, 4 * BATCH))
        checked(driver.cuMemcpyHtoD(weights, array.array("f", (slope, offset)), 8))
        if step in (1, 20, 40):
            print(f"step {step}: loss {sum(e * e for e in errors) / BATCH:.3f}", flush=True)


if __name__ == "__main__":
    main()
