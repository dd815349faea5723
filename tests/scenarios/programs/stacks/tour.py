"""Allocates from many kinds of frame, a new size each time, and prints Python's own stacks."""

import asyncio
import atexit
import ctypes
import json
import sys
import threading
import traceback

import gpu

context = gpu.start()
expected = {}


def allocate(library=gpu.cuda):
    size = len(expected) + 1
    arguments = ctypes.byref(ctypes.c_uint64()), ctypes.c_size_t(size)
    result, stack = library.cuMemAlloc_v2(*arguments), traceback.extract_stack()
    gpu.must(result)
    expected[size] = [(frame.name, frame.filename, frame.lineno) for frame in reversed(stack)]


def generator():
    try:
        allocate()
        yield
        allocate()
        yield
    except KeyError:
        allocate()
        yield


def delegate():
    yield from generator()


async def coroutine():
    await asyncio.sleep(0)
    allocate()


async def awaits():
    await coroutine()
    await asyncio.gather(coroutine(), coroutine())


class Model:
    allocate()

    def __init__(self):
        allocate()

    @property
    def weights(self):
        return [allocate() for _ in range(2)]

    def __del__(self):
        allocate()


def in_thread():
    gpu.cuda.cuCtxSetCurrent(context)
    allocate()


def tracer(frame, event, _):
    if frame.f_code.co_name == "traced":
        allocate()
    return tracer


def traced():
    allocate()


allocate()
allocate(ctypes.PyDLL("libcuda.so.1"))  # keeps the GIL
steps = delegate()
next(steps)
next(steps)
steps.throw(KeyError())
asyncio.run(awaits())
sorted([1, 2], key=lambda number: allocate() or number)
for _ in range(80):  # often enough for the interpreter to specialise the code
    weights = Model().weights
thread = threading.Thread(target=in_thread)
thread.start()
thread.join()
sys.settrace(tracer)
traced()
sys.settrace(None)

# Each of these is freed before the next is made, and they differ in one thing at a time.
for name, file, gap in [(n, f, g) for n in "ab" for f in "xy" for g in range(4)]:
    source = f"def {name}():\n" + "\n" * gap + " allocate()"
    exec(compile(source, file + ".py", "exec"))
    globals().pop(name)()

atexit.register(lambda: print(json.dumps(expected)))
atexit.register(allocate)
