"""What the shim adds to starting a process, to a fork, to a kernel launch, and to an end."""

import signal
import time
from functools import partial

from lab import SHIM, program
from measure import BENCH, NULL_DRIVER, Row, output_of, side_by_side

LAUNCHES = """
    import ctypes, gpu
    class Place(ctypes.Structure):
        _fields_ = [("file", ctypes.c_char_p), ("rest", ctypes.c_void_p * 3)]
    gpu.start()
    for name in (b"cuLaunchKernel", b"cuMemAlloc"):
        for per_thread in (0, 2):
            found, place = ctypes.c_void_p(), Place()
            gpu.cuda.cuGetProcAddress_v2(name, ctypes.byref(found), 13000, per_thread, None)
            ctypes.CDLL(None).dladdr(found, ctypes.byref(place))
            print(int(b"libcudaclean" in place.file))
"""


def numbers(text):
    return [float(word) for word in text.split()]


def timed(what, plain, ours, goal):
    return Row(what, ours / plain, goal, f"{ours / 1e3:.0f} µs; {plain / 1e3:.0f} µs")


def time_to_end(lab, number, shim):
    job = lab.start([program("saves_at_exit")], shim=shim, CUDASIM_FAULTS="cuCtxSynchronize=hang")
    job.line()
    started = time.perf_counter()
    job.send_signal(number) if number else job.tell()
    job.wait()
    return time.perf_counter() - started


def delays(lab):
    for what, number in (("exit", None), ("SIGTERM", signal.SIGTERM)):
        plain, ours = side_by_side(
            9, *(partial(time_to_end, lab, number, shim) for shim in (False, True))
        )
        detail = f"{ours * 1e3:.0f} ms; {plain * 1e3:.0f} ms"
        yield Row(
            f"Delay of {what} with GPU work pending, to 50 ms", (ours - plain) / 0.05, 1, detail
        )


def rows(lab):
    yield from delays(lab)
    wrapped = numbers(output_of(lab, lab.script(LAUNCHES)))
    assert wrapped[2:] == [1, 1]
    yield Row("Kernel launch functions that are wrapped", sum(wrapped[:2]), 0, "both stream forms")

    argv = [BENCH / "start_bench", f"LD_PRELOAD={SHIM}"]
    yield timed("Starting `/bin/true`", *numbers(output_of(lab, argv, shim=False)), 1.3)

    device = lab.folder / "nvidia0"
    device.write_bytes(bytes(4096))
    settings = {**NULL_DRIVER, "CUDACLEAN_DEVICE_DIR": lab.folder}

    def fork(shim, moment):
        argv = [BENCH / "fork_bench", device]
        return lambda: numbers(output_of(lab, argv, shim=shim, **settings))[moment]

    moments = ("it returns in the parent", "it returns in the child", "the child has left")
    for index, moment in enumerate(moments):
        what = f"`fork` with 50 device descriptors and 2,000 mappings, until {moment}"
        yield timed(what, *side_by_side(21, fork(False, index), fork(True, index)), 1.3)
