"""Forked children let go of the GPU, and lose nothing that they may use."""

import signal

import pytest
from lab import MIB, SHIM, alive, program, wait_until

PRELUDE = """
import ctypes, gpu, os, signal, sys
from gpu import MIB, cuda, must, say

def device_descriptors():
    links = {int(n): os.path.realpath(f"/proc/self/fd/{n}") for n in os.listdir("/proc/self/fd")}
    return [n for n, path in links.items() if os.path.basename(path).startswith("nvidia")]

def in_child(work):
    if (child := os.fork()) == 0:
        work()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0

def idle_worker(first=lambda: None):
    if os.fork() == 0:
        first()
        say(os.getpid())
        signal.pause()
"""


def script(lab, *lines):
    return lab.script("\n".join([PRELUDE, *lines]))


def left_after_kill(lab, argv, workers=1, **settings):
    """Bytes that stay taken when the job is killed and its workers live on."""
    before = lab.sim.used()
    job = lab.start(argv, CUDACLEAN_ORPHANS="report", **settings)
    pids = [int(job.line()) for _ in range(workers)]
    assert lab.sim.used() > before
    assert job.end(signal.SIGKILL) == -signal.SIGKILL
    left = lab.sim.used() - before
    assert all(map(alive, pids))
    return left


def test_memory_returns_while_the_workers_live(lab):
    argv = script(lab, "gpu.start(); gpu.alloc(MIB); idle_worker(); idle_worker(); input()")
    assert left_after_kill(lab, argv, workers=2, shim=False) == MIB
    assert left_after_kill(lab, argv, workers=2, CUDACLEAN_FORK="keep") == MIB
    assert left_after_kill(lab, argv, workers=2) == 0


def test_a_mapping_alone_is_let_go(lab):
    argv = script(
        lab,
        "gpu.start(); gpu.alloc(MIB)",
        "idle_worker(lambda: [os.close(n) for n in device_descriptors()]); input()",
    )
    assert left_after_kill(lab, argv, shim=False) == MIB
    assert left_after_kill(lab, argv) == 0


def test_posix_spawn_passes_on_no_device_file(lab):
    argv = script(
        lab,
        "gpu.start(); gpu.alloc(MIB)",
        "os.posix_spawn('/bin/sh', ['sh', '-c', 'echo $$; exec sleep 600'], os.environ); input()",
    )
    assert left_after_kill(lab, argv, shim=False, CUDASIM_CLOEXEC=0) == MIB
    assert left_after_kill(lab, argv, CUDASIM_CLOEXEC=0) == 0


def test_descriptor_numbers_stay_taken(lab):
    argv = script(
        lab,
        "gpu.start(); numbers = device_descriptors()",
        "in_child(lambda: say(*[os.readlink(f'/proc/self/fd/{n}') for n in numbers]))",
        "assert device_descriptors() == numbers",
    )
    result = lab.run(argv)
    assert (result.returncode, result.stdout.split()) == (0, ["/dev/null"] * 3)


def test_cuda_after_fork_is_explained_once(lab):
    argv = script(
        lab,
        "gpu.start()",
        "out = ctypes.byref(ctypes.c_uint64())",
        "def call():",
        "    say(cuda.cuInit(0), cuda.cuMemAlloc_v2(out, 1), cuda.cuInit(0)); say(os.getpid())",
        "    signal.pause()",
        "in_child(call)",
    )
    plain = lab.start(argv, shim=False)
    assert (plain.line(), plain.messages()) == ("3 3 3", "")
    job = lab.start(argv)
    assert job.line() == "3 3 3"
    child = int(job.line())
    (message,) = job.messages().splitlines()
    assert "spawn" in message and str(job.pid) in message
    findings = lab.inspect()["findings"]
    assert [f["pid"] for f in findings if f["kind"] == "cuda-after-fork"] == [child]


def test_a_child_that_only_probes_for_the_driver_is_no_fault(lab):
    probe = "say(cuda.cuInit(0), cuda.cuDeviceGetCount(ctypes.byref(ctypes.c_int())))"
    result = lab.run(script(lab, "gpu.start()", f"in_child(lambda: {probe})"))
    assert (result.stdout, result.stderr) == ("3 3\n", "")
    seen = lab.inspect("--all")
    assert (seen["findings"], len(seen["processes"])) == ([], 1)


def test_a_fork_is_guarded_until_the_last_destructor(lab):
    argv = script(lab, "gpu.start(); gpu.alloc(MIB)")
    library = program("libforks_at_exit.so")
    for preload, left in [(f"{SHIM}:{library}", 0), (library, MIB)]:
        settings = {"CUDACLEAN_RELEASE": "off", "CUDACLEAN_ORPHANS": "report"}
        child = int(lab.run(argv, LD_PRELOAD=preload, **settings).stdout)
        assert (alive(child), lab.sim.used()) == (True, left)


@pytest.mark.parametrize("pinned", [None, "device"])
def test_child_and_grandchild_read_pinned_memory(lab, pinned):
    argv = script(
        lab,
        "gpu.start(); gpu.alloc(MIB); host = ctypes.c_void_p()",
        "must(cuda.cuMemHostAlloc(ctypes.byref(host), ctypes.c_size_t(MIB), 0))",
        "ctypes.memmove(host.value + 8192, b'batch', 5)",
        "def read(): say(ctypes.string_at(host.value + 8192, 5).decode())",
        "in_child(lambda: (read(), cuda.cuInit(0), in_child(read)))",
    )
    for shim in (False, True):
        assert lab.run(argv, shim=shim, CUDASIM_PINNED=pinned).stdout == "batch\nbatch\n"


@pytest.mark.parametrize("order", ["open_nvml(); gpu.start()", "gpu.start(); open_nvml()"])
def test_child_uses_nvml(lab, order):
    argv = script(
        lab,
        "nvml = ctypes.CDLL('libnvidia-ml.so.1')",
        "def open_nvml(): must(nvml.nvmlInit_v2())",
        order,
        "gpu.alloc(MIB)",
        "idle_worker(lambda: must(nvml.nvmlDeviceGetCount_v2(ctypes.byref(ctypes.c_uint()))))",
        "input()",
    )
    assert left_after_kill(lab, argv, shim=False) == MIB
    assert left_after_kill(lab, argv) == 0


def test_a_file_that_nvml_opened_by_open64_stays_too(lab):
    device = lab.sim.folder / "nvidiactl"
    argv = script(
        lab,
        "gpu.start()",
        f"file = ctypes.CDLL({program('libnvidia-ml.so')!r}).open_device({bytes(device)})",
        "os.wait() if os.fork() else print(os.readlink(f'/proc/self/fd/{file}'))",
    )
    assert lab.run(argv).stdout == f"{device}\n"


def test_an_exported_handle_survives(lab):
    argv = script(
        lab,
        "from cuda.bindings import driver as d",
        "gpu.start()",
        "kind = d.CUmemAllocationHandleType.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR",
        "wanted = d.CUmemAllocationProp()",
        "wanted.type = d.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED",
        "wanted.location.type = d.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE",
        "wanted.requestedHandleTypes = kind",
        "handle = d.cuMemCreate(2 * MIB, wanted, 0)[1]",
        "exported = int(d.cuMemExportToShareableHandle(handle, kind, 0)[1])",
        "in_child(lambda: say(device_descriptors() == [exported]))",
    )
    result = lab.run(argv)
    assert result.stdout == "True\n", result.stderr


def test_fork_before_cuinit_touches_nothing(lab):
    argv = script(
        lab,
        "held = os.open(os.environ['CUDASIM_DIR'] + '/nvidiactl', os.O_RDONLY)",
        "def work():",
        "    assert device_descriptors() == [held]",
        "    gpu.start(); gpu.alloc(MIB); say(os.getpid()); signal.pause()",
        "in_child(work)",
    )
    job = lab.start(argv)
    assert lab.process(int(job.line()))["live_bytes"] == MIB
    assert job.messages() == ""


def test_a_childs_end_leaves_its_parent_alone(lab):
    argv = script(
        lab,
        "gpu.start(); gpu.alloc(MIB)",
        "for end in (sys.exit, lambda: os.kill(os.getpid(), signal.SIGTERM)):",
        "    if os.fork() == 0: end()",
        "    say(os.wait()[1])",
        "input()",
    )
    job = lab.start(argv)
    assert [job.line(), job.line(), lab.sim.used()] == ["0", "15", MIB]
    assert lab.process(job.pid)["state"] == "running"


def test_a_stopped_or_killed_job_holds_up_no_other(lab):
    churn = script(lab, "gpu.start(); say('ready')", "while True: gpu.free(gpu.alloc(MIB))")
    for _ in range(3):
        job = lab.start(churn)
        assert job.line() == "ready"
        job.end(signal.SIGKILL)
    stuck = lab.start(churn, CUDASIM_FAULTS="cuMemAlloc=hang")
    assert stuck.line() == "ready"
    stuck.send_signal(signal.SIGSTOP)
    result = lab.run(script(lab, "gpu.start(); gpu.alloc(MIB)"))
    assert (result.returncode, result.stderr) == (0, "")
    assert lab.process(result.pid)["live_bytes"] == MIB
    wait_until(lambda: lab.sim.used() == 0)


@pytest.mark.parametrize(("end", "status"), [("exit", 3), ("term", -signal.SIGTERM)])
def test_a_raw_clone_leaves_its_parents_ledger_and_contexts(lab, end, status):
    job = lab.start([program("raw_child"), end])
    assert job.line() == f"child {int(status)}"
    entry = lab.process(job.pid)
    assert (entry["state"], entry["live_bytes"], lab.sim.used()) == ("running", MIB, MIB)
    assert [context["released"] for context in entry["contexts"]] == [False]
    job.tell()
    assert job.end() == 0
