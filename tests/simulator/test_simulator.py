"""The simulator's own promises, on which the other scenarios rest."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest
from cudasim import Simulator

MIB = 1 << 20

PRELUDE = """
import ctypes, os, signal, sys, time
from ctypes import byref, c_uint64 as u64
from cudasim import Simulator

MIB = 1 << 20
cuda = ctypes.CDLL("libcuda.so.1")
simulator = Simulator(".", os.environ["CUDASIM_DIR"], None)
used = simulator.used

def ok(name, *arguments):
    result = getattr(cuda, name)(*arguments)
    assert result == 0, (name, result)

def new(name, *arguments):
    out = u64()
    ok(name, byref(out), *arguments)
    return out

def start(device=0):
    ok("cuInit", 0)
    return new("cuCtxCreate_v2", 0, device)

def try_alloc(size):
    return cuda.cuMemAlloc_v2(byref(u64()), u64(size))

def create(size):
    pinned_exportable_on_device_0 = (ctypes.c_int * 8)(1, 1, 1, 0)
    return new("cuMemCreate", u64(size), pinned_exportable_on_device_0, u64(0))

def device_descriptors():
    names = {int(fd): os.path.realpath(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd")}
    return [fd for fd, name in names.items() if os.path.basename(name).startswith("nvidia")]

def unmap_devices():
    for line in open("/proc/self/maps").readlines():
        if line.endswith(("/nvidiactl\\n", "/nvidia0\\n")):
            low, high = (int(word, 16) for word in line.split()[0].split("-"))
            ctypes.CDLL(None).munmap(u64(low), u64(high - low))
"""


def machine(tmp_path: Path) -> Simulator:
    return Simulator(os.environ["CUDACLEAN_TEST_BUILD"], tmp_path / "dev", [64 * MIB, 128 * MIB])


def spawn(simulator: Simulator, code: str, **settings: str) -> subprocess.Popen[str]:
    env = {**simulator.env(), "PYTHONPATH": str(Path(__file__).parent)}
    return subprocess.Popen(
        [sys.executable, "-uc", PRELUDE + textwrap.dedent(code)],
        env={**env, **settings},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def run(simulator: Simulator, code: str, status: int = 0, **settings: str) -> str:
    with spawn(simulator, code, **settings) as process:
        try:
            output, _ = process.communicate(timeout=30)
        finally:
            process.kill()
    assert process.returncode == status
    return output.strip()


def read_line(process: subprocess.Popen[str]) -> str:
    assert process.stdout
    return process.stdout.readline().strip()


def test_no_folder_means_no_device(tmp_path: Path) -> None:
    code = "del os.environ['CUDASIM_DIR']; print(cuda.cuInit(0))"
    assert run(machine(tmp_path), code) == "100"


def test_capacity_is_shared_and_returns_after_sigkill(tmp_path: Path) -> None:
    simulator = machine(tmp_path)
    room = (63 << 20) - (256 << 10)  # less the caller's context, and what no one owns
    with spawn(simulator, "start(); print(try_alloc(40 * MIB)); sys.stdin.read()") as holder:
        assert read_line(holder) == "0"
        left = room - (41 << 20)  # the holder has a context too
        assert run(simulator, f"start(); print(try_alloc({left + 1}), try_alloc({left}))") == "2 0"
        holder.kill()
    assert simulator.used() == 0
    assert run(simulator, f"start(); print(try_alloc({room}))") == "0"


@pytest.mark.parametrize(
    ("close", "unmap"), [(False, False), (True, False), (False, True), (True, True)]
)
def test_a_descriptor_or_a_mapping_keeps_dead_memory(
    tmp_path: Path, close: bool, unmap: bool
) -> None:
    simulator = machine(tmp_path)
    code = f"""
        start(); try_alloc(MIB)
        if os.fork() == 0:
            if {close}: [os.close(fd) for fd in device_descriptors()]
            if {unmap}: unmap_devices()
            print(cuda.cuInit(0), try_alloc(1))
        sys.stdin.read()
    """
    with spawn(simulator, code) as parent:
        assert read_line(parent) == "3 3"
        parent.kill()
        parent.wait()
        assert simulator.used_by_pid() == ({} if close and unmap else {parent.pid: MIB})


def test_pinned_memory_is_inherited_and_not_charged(tmp_path: Path) -> None:
    code = """
        start(); pinned = new("cuMemHostAlloc", u64(5000), 0).value
        ctypes.memset(pinned, 7, 5000)
        if os.fork() == 0: print(ctypes.string_at(pinned, 5000)[-1], used())
        else: os.wait()
    """
    assert run(machine(tmp_path), code, CUDASIM_PINNED="device") == "7 0"


def test_handles_and_pooled_memory_outlive_their_context(tmp_path: Path) -> None:
    code = """
        context = start(); try_alloc(1)
        new("cuMemAllocAsync", u64(MIB), None)
        size = u64(4 * MIB)
        address = new("cuMemAddressReserve", size, u64(0), u64(0), u64(0))
        for offset in (0, 2 * MIB):
            handle = create(2 * MIB)
            ok("cuMemMap", u64(address.value + offset), u64(2 * MIB), u64(0), handle, u64(0))
            ok("cuMemRelease", handle)
        ok("cuCtxDestroy_v2", context)
        assert used() == 5 * MIB
        ok("cuMemUnmap", address, size)
        assert used() == MIB
    """
    run(machine(tmp_path), code)


def test_an_exported_descriptor_holds_its_memory(tmp_path: Path) -> None:
    code = """
        ok("cuInit", 0); handle = create(2 * MIB)
        fd = new("cuMemExportToShareableHandle", handle, 1, u64(0))
        ok("cuMemRelease", handle)
        assert used() == 2 * MIB
        handle = new("cuMemImportFromShareableHandle", fd, 1)
        os.close(fd.value)
        assert used() == 2 * MIB
        ok("cuMemRelease", handle)
        assert used() == 0
    """
    run(machine(tmp_path), code)


def test_an_importer_keeps_a_dead_exporters_memory(tmp_path: Path) -> None:
    simulator = machine(tmp_path)
    common = "class Handle(ctypes.Structure): _fields_ = [('words', u64 * 8)]\nstart()\n"
    export = (
        "handle = Handle(); ok('cuIpcGetMemHandle', byref(handle), new('cuMemAlloc_v2', u64(MIB)))"
        "; print(bytes(handle).hex()); sys.stdin.read()"
    )
    with spawn(simulator, common + export) as exporter:
        opener = (
            f"handle = Handle.from_buffer_copy(bytes.fromhex('{read_line(exporter)}'))\n"
            "first, second = (new('cuIpcOpenMemHandle_v2', handle, 1) for _ in range(2))\n"
            "ok('cuIpcCloseMemHandle', first); print(used()); sys.stdin.read()"
        )
        with spawn(simulator, common + opener) as importer:
            assert read_line(importer) == str(MIB)
            exporter.kill()
            exporter.wait()
            assert simulator.used_by_pid() == {exporter.pid: MIB}
    assert simulator.used() == 0


def test_allocating_invalidates_a_capture(tmp_path: Path) -> None:
    code = """
        start(); stream = new("cuStreamCreate", 1)
        ok("cuStreamBeginCapture_v2", stream, 0)
        new("cuMemAllocAsync", u64(MIB), stream)
        print(used(), try_alloc(1), cuda.cuStreamEndCapture(stream, byref(u64())))
    """
    assert run(machine(tmp_path), code) == "0 900 901"


def test_lookups_give_the_export_of_that_version(tmp_path: Path) -> None:
    code = """
        for name, version, flags, export in [
            (b"cuCtxCreate", 3020, 0, cuda.cuCtxCreate_v2),
            (b"cuCtxCreate", 13000, 2, cuda.cuCtxCreate_v4),
            (b"cuDevicePrimaryCtxReset", 7000, 0, cuda.cuDevicePrimaryCtxReset),
            (b"cuMemAllocAsync", 11020, 2, cuda.cuMemAllocAsync_ptsz),
            (b"", 13000, 0, None),
        ]:
            found = ctypes.c_void_p()
            ok("cuGetProcAddress_v2", name, byref(found), version, u64(flags), None)
            assert found.value == ctypes.cast(export, ctypes.c_void_p).value, name
        assert cuda.cuGetProcAddress(b"", byref(found), 13000, u64(0)) == 500
    """
    run(machine(tmp_path), code)


def test_faults_count_calls_on_the_physical_gpu(tmp_path: Path) -> None:
    simulator = machine(tmp_path)
    code = "start(); print(*(try_alloc(1) for _ in range(3)), used(1)); cuda.cuCtxSynchronize()"
    faults = "cuMemAlloc=error:2@2#1,cuMemAlloc=error:1#0,cuCtxSynchronize=crash"
    settings = {"CUDASIM_FAULTS": faults, "CUDA_VISIBLE_DEVICES": simulator.uuid(1)}
    assert run(simulator, code, -signal.SIGSEGV, **settings) == "0 2 0 2"


@pytest.mark.parametrize(("shutdown", "result"), [("", "4"), ("never", "0")])
def test_early_exit_handlers_find_the_driver_shut_down(
    tmp_path: Path, shutdown: str, result: str
) -> None:
    trace = tmp_path / "trace"
    code = "ctypes.CDLL(None).__cxa_atexit(cuda.cuCtxSynchronize, None, None); start()"
    run(machine(tmp_path), code, CUDASIM_TRACE=str(trace), CUDASIM_SHUTDOWN=shutdown)
    assert trace.read_text().split()[-2:] == ["cuCtxSynchronize", result]


def test_conditions_fail_context_creation(tmp_path: Path) -> None:
    simulator = machine(tmp_path)
    probe = "ok('cuInit', 0); print(*(cuda.cuCtxCreate_v2(byref(u64()), 0, d) for d in (0, 1)))"
    simulator.set_condition(0, compute_mode="exclusive-process")
    simulator.set_condition(1, bar1_full=True)
    with spawn(simulator, probe + "; sys.stdin.read()") as first:
        assert read_line(first) == "0 2"
        assert run(simulator, probe) == "46 2"


def test_nvml_lists_holders_and_needs_its_own_descriptor(tmp_path: Path) -> None:
    pytest.importorskip("pynvml")
    code = """
        import pynvml as nvml
        start(1); try_alloc(MIB); nvml.nvmlInit()
        gpu = nvml.nvmlDeviceGetHandleByUUID(simulator.uuid(1))
        [holder] = nvml.nvmlDeviceGetComputeRunningProcesses(gpu)
        assert (holder.pid, holder.usedGpuMemory) == (os.getpid() + 7, 3 * MIB)
        assert nvml.nvmlDeviceGetMemoryInfo(gpu, nvml.nvmlMemory_v2).free == 124.5 * MIB
        simulator.set_condition(1, health="remap-pending", bar1_full=True)
        assert nvml.nvmlDeviceGetRemappedRows(gpu)[2] == 1
        assert nvml.nvmlDeviceGetBAR1MemoryInfo(gpu).bar1Free == 0
        for fd in device_descriptors(): os.dup2(0, fd)
        print(ctypes.CDLL("libnvidia-ml.so.1").nvmlDeviceGetCount_v2(byref(u64())))
    """
    assert run(machine(tmp_path), code, CUDASIM_NVML="pid-offset:7") == "999"


def test_it_is_untidy_unless_told_otherwise(tmp_path: Path) -> None:
    simulator = Simulator(os.environ["CUDACLEAN_TEST_BUILD"], tmp_path / "dev", [80 << 30] * 2)
    code = """
        import pynvml as nvml
        nvml.nvmlInit()
        def shown(): return nvml.nvmlDeviceGetMemoryInfo(nvml.nvmlDeviceGetHandleByIndex(0)).used
        print(len(device_descriptors()), shown() // MIB, start() and shown() // MIB, used())
    """
    assert run(simulator, code) == "3 14 430 0"
    assert run(simulator, code, CUDASIM_UNOWNED_BYTES="0", CUDASIM_CONTEXT_BYTES="0") == "3 0 0 0"


def test_managed_memory_may_exceed_the_gpu(tmp_path: Path) -> None:
    code = """
        start(); small, large = (new("cuMemAllocManaged", u64(n * MIB), 1) for n in (1, 1000))
        ctypes.memset(large.value + 999 * MIB, 1, 1)
        print(used() // MIB, try_alloc(MIB), try_alloc(1000 * MIB))
    """
    assert run(machine(tmp_path), code) == "1 0 2"


def test_small_copies_are_real_and_the_rest_reads_as_zeros(tmp_path: Path) -> None:
    code = """
        start(); first, second = (new("cuMemAlloc_v2", u64(MIB)).value for _ in range(2))
        def write(at, data): ok("cuMemcpyHtoD_v2", u64(at), data, u64(len(data)))
        def read(at, size):
            out = ctypes.create_string_buffer(b"?" * size, size)
            ok("cuMemcpyDtoH_v2", out, u64(at), u64(size))
            return out.raw
        write(first, b"abcdef"); write(first + 2, b"X")
        ok("cuMemsetD8_v2", u64(first + 4), 33, u64(1))
        ok("cuMemcpyDtoD_v2", u64(second), u64(first + 1), u64(6))
        assert (read(second, 6), read(second + 1, 2)) == (b"bXd!f\\0", b"Xd")
        ok("cuLaunchKernel", None, 1, 1, 1, 1, 1, 1, 0, None, None, None)
        assert (read(second, 6), read(second + 1, 2)) == (b"bXd!f\\0", bytes(2))
        write(first, b"x" * MIB)
        assert read(first, MIB) == bytes(MIB)
        ok("cuMemFree_v2", u64(second))
        assert (new("cuMemAlloc_v2", u64(MIB)).value, read(second, 6)) == (second, bytes(6))
    """
    run(machine(tmp_path), code)


@pytest.mark.parametrize("delay", ["300ms", "forever"])
def test_memory_can_return_late(tmp_path: Path, delay: str) -> None:
    simulator = machine(tmp_path)
    began = time.monotonic()
    run(simulator, "start(); try_alloc(40 * MIB)", CUDASIM_RELEASE_DELAY=delay)
    assert simulator.used() == 40 * MIB
    if delay == "forever":
        assert run(simulator, "start(); print(try_alloc(40 * MIB))") == "2"
        return
    while simulator.used():
        assert time.monotonic() < began + 60
    assert run(simulator, "start(); print(try_alloc(40 * MIB))") == "0"
