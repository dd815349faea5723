"""What each driver call does to the ledger."""

import signal
import textwrap

import pytest
from lab import MIB, program

PRELUDE = """
import ctypes, mmap, struct, sys, gpu
from ctypes import byref
from gpu import MIB
from hooks import IpcHandle, attempt, call, located, make, managed_pool
def pause():
    gpu.say("paused")
    input()
"""


def start(lab, code, **settings):
    return lab.start(lab.script(PRELUDE + textwrap.dedent(code)), **settings)


def ledgers(lab, code, **settings):
    """The ledger at each pause() of the code, and at its end."""
    job = start(lab, textwrap.dedent(code) + "\ngpu.say('last'), input()", **settings)
    seen, line = [], None
    while line != "last":
        line = job.line()
        seen.append(lab.process(job.pid))
        job.tell()
    assert (job.end(), job.messages()) == (0, "")
    return seen


def live(lab, code, **settings):
    return [entry["live_bytes"] / MIB for entry in ledgers(lab, code, **settings)]


SHAPE_2D = 'struct.pack("2Q2I", 1024, 512, 0x20, 1)'
SHAPE_3D = 'struct.pack("3Q4I", 512, 256, 4, 0x20, 1, 0, 0)'
ASYNC_FREE = "cuMemFreeAsync"
KINDS = [  # each makes 2 MiB
    ("device", '"cuMemAlloc_v2", 2 * MIB', "cuMemFree_v2"),
    ("managed", '"cuMemAllocManaged", 2 * MIB, 1', "cuMemFree_v2"),
    ("pitched", '"cuMemAllocPitch_v2", byref(ctypes.c_size_t()), 1000, 2048, 4', "cuMemFree_v2"),
    ("stream-ordered", '"cuMemAllocAsync", 2 * MIB, 0', ASYNC_FREE),
    ("stream-ordered", '"cuMemAllocAsync_ptsz", 2 * MIB, 0', "cuMemFreeAsync_ptsz"),
    ("stream-ordered", '"cuMemAllocFromPoolAsync_ptsz", 2 * MIB, pool(False), 0', "cuMemFree_v2"),
    ("array", f'"cuArrayCreate_v2", {SHAPE_2D}', "cuArrayDestroy"),
    ("array", f'"cuArray3DCreate_v2", {SHAPE_3D}', "cuArrayDestroy"),
    ("mipmapped-array", f'"cuMipmappedArrayCreate", {SHAPE_3D}, 1', "cuMipmappedArrayDestroy"),
    ("virtual", '"cuMemCreate", 2 * MIB, located(), 0', "cuMemRelease"),
    ("pinned", '"cuMemAllocHost_v2", 2 * MIB', "cuMemFreeHost"),
    ("pinned", '"cuMemHostAlloc", 2 * MIB, 0', "cuMemFreeHost"),
    ("host-pool", '"cuMemAllocFromPoolAsync", 2 * MIB, pool(True), 0', ASYNC_FREE),
    ("host-virtual", '"cuMemCreate", 2 * MIB, located(True), 0', "cuMemRelease"),
]


@pytest.mark.parametrize(("kind", "making", "free"), KINDS, ids=[row[0] for row in KINDS])
def test_each_kind_is_entered_survives_a_failed_free_and_is_struck(lab, kind, making, free):
    code = f"""
        gpu.start()
        pool = lambda on_host: make("cuMemPoolCreate", located(on_host))
        made = make({making})
        pause()
        assert attempt("{free}", made, 0) == 999
        pause()
        call("{free}", made, 0)
    """
    made, refused, freed = ledgers(lab, code, CUDASIM_FAULTS=f"{free}=error:999@1")
    assert [(one["kind"], one["bytes"]) for one in made["allocations"]] == [(kind, 2 * MIB)]
    on_host = kind == "pinned" or kind.startswith("host")
    assert (made["host_bytes"], made["live_bytes"]) == ((2 * MIB, 0) if on_host else (0, 2 * MIB))
    assert refused["allocations"][0]["stack"] == made["allocations"][0]["stack"]
    assert (refused["host_bytes"], refused["live_bytes"]) == (
        made["host_bytes"],
        made["live_bytes"],
    )
    assert (freed["allocations"], freed["host_bytes"], freed["live_bytes"]) == ([], 0, 0)


def test_an_allocation_of_no_bytes_is_not_entered(lab):
    code = """
        gpu.start()
        assert make("cuMemAllocAsync", 0, 0) == make("cuMemHostAlloc", 0, 0) == 0
    """
    assert ledgers(lab, code)[0]["allocations"] == []


def test_registered_memory_counts_as_host_memory(lab):
    code = """
        gpu.start()
        memory = mmap.mmap(-1, MIB)
        address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        call("cuMemHostRegister_v2", address, MIB, 0)
        pause()
        call("cuMemHostUnregister", address)
    """
    during, after = ledgers(lab, code)
    assert [one["kind"] for one in during["allocations"]] == ["registered"]
    assert (during["host_bytes"], during["live_bytes"], after["host_bytes"]) == (MIB, 0, 0)


def test_ipc_memory_is_counted_apart_until_its_last_close(lab):
    exporter = start(
        lab,
        """
        gpu.start()
        handle = IpcHandle()
        call("cuIpcGetMemHandle", byref(handle), gpu.alloc(4 * MIB))
        gpu.say(bytes(handle).hex()), input()
        """,
    )
    code = f"""
        gpu.start()
        handle = IpcHandle.from_buffer_copy(bytes.fromhex("{exporter.line()}"))
        opened = [make(name, handle, 1) for name in ("cuIpcOpenMemHandle", "cuIpcOpenMemHandle_v2")]
        for address in opened:
            pause()
            call("cuIpcCloseMemHandle", address)
    """
    seen = ledgers(lab, code)
    assert [entry["imported_bytes"] for entry in seen] == [4 * MIB, 4 * MIB, 0]
    assert (seen[0]["live_bytes"], seen[0]["allocations"][0]["kind"]) == (0, "imported-ipc")


def test_an_imported_handle_gets_its_size_when_mapped(lab):
    code = """
        gpu.start()
        own = make("cuMemCreate", 2 * MIB, located(shareable=True), 0)
        descriptor = make("cuMemExportToShareableHandle", own, 1, 0)
        call("cuMemRelease", own)
        handle = make("cuMemImportFromShareableHandle", descriptor, 1)
        call("cuMemMap", make("cuMemAddressReserve", 2 * MIB, 0, 0, 0), 2 * MIB, 0, handle, 0)
    """
    (entry,) = ledgers(lab, code)
    assert [one["kind"] for one in entry["allocations"]] == ["imported-virtual"]
    assert (entry["imported_bytes"], entry["live_bytes"]) == (2 * MIB, 0)


@pytest.mark.parametrize("mode", [0, 1, 2], ids=["global", "thread-local", "relaxed"])
def test_a_capture_stays_valid_and_its_nodes_are_not_counted(lab, mode):
    code = f"""
        gpu.start()
        stream = make("cuStreamCreate", 0)
        call("cuStreamBeginCapture_v2", stream, {mode})
        call("cuMemFreeAsync", make("cuMemAllocAsync", MIB, stream), stream)
        make("cuMemAllocAsync", MIB, stream)
        make("cuMemCreate", 2 * MIB, located(), 0)
        call("cuStreamEndCapture", stream, byref(ctypes.c_void_p()))
    """
    assert live(lab, code) == [2]


def test_handles_need_no_context(lab):
    code = """
        call("cuInit", 0)
        make("cuMemCreate", 2 * MIB, located(device=1), 0)
        make("cuMemCreate", 4 * MIB, located(on_host=True), 0)
    """
    (entry,) = ledgers(lab, code)
    assert (entry["live_bytes"], entry["host_bytes"], entry["contexts"]) == (2 * MIB, 4 * MIB, [])
    assert [a["gpu"] for a in entry["allocations"] if a["kind"] == "virtual"] == [lab.sim.uuid(1)]


def test_a_primary_context_lives_until_its_last_release(lab):
    code = """
        gpu.start(), gpu.start(), gpu.alloc(MIB)
        for name in "cuDevicePrimaryCtxRelease", "cuDevicePrimaryCtxRelease_v2":
            pause()
            call(name, 0)
    """
    seen = ledgers(lab, code)
    contexts = [(c["state"], c["references"]) for entry in seen for c in entry["contexts"]]
    assert contexts == [("active", 2), ("active", 1), ("destroyed", 0)]
    assert [(e["live_bytes"], e["swept_bytes"]) for e in seen] == [(MIB, 0), (MIB, 0), (0, MIB)]


@pytest.mark.parametrize("order", ["RRU", "RUR", "URR"])
def test_a_handle_lives_until_released_and_unmapped(lab, order):
    code = f"""
        gpu.start()
        handle = make("cuMemCreate", 2 * MIB, located(), 0)
        address = make("cuMemAddressReserve", 2 * MIB, 0, 0, 0)
        call("cuMemMap", address, 2 * MIB, 0, handle, 0)
        make("cuMemRetainAllocationHandle", address + 4096)
        for step in "{order}":
            pause()
            call("cuMemRelease", handle) if step == "R" else call("cuMemUnmap", address, 2 * MIB)
    """
    assert live(lab, code) == [2, 2, 2, 0]


@pytest.mark.parametrize(
    ("begin", "end"),
    [
        ('make("cuCtxCreate_v2", 0, 0)', '"cuCtxDestroy_v2", context'),
        ('make("cuCtxCreate_v3", 0, 0, 0, 0)', '"cuCtxDetach", context'),
        ('make("cuCtxCreate_v4", 0, 0, 0)', '"cuCtxDestroy", context'),
        ("gpu.start()", '"cuDevicePrimaryCtxReset", 0'),
    ],
    ids=["destroy", "detach", "old-destroy", "reset"],
)
def test_what_a_contexts_end_frees_is_kept_as_swept(lab, begin, end):
    code = f"""
        call("cuInit", 0)
        context = {begin}
        gpu.alloc(MIB), make("cuMemAllocAsync", 4 * MIB, 0)
        make("cuMemCreate", 2 * MIB, located(), 0)
        call({end})
    """
    (entry,) = ledgers(lab, code)
    assert (entry["swept_bytes"], entry["live_bytes"]) == (MIB, 6 * MIB)
    assert [context["state"] for context in entry["contexts"]] == ["destroyed"]


GREEN = """
        green = make("cuGreenCtxCreate", 0, 0, 1)
        call("cuCtxSetCurrent", make("cuCtxFromGreenCtx", green))
        gpu.alloc(MIB)
"""


@pytest.mark.parametrize("end", ["cuDevicePrimaryCtxReset", "cuDevicePrimaryCtxRelease"])
def test_a_green_contexts_memory_is_the_primary_contexts(lab, end):
    code = f"""
        gpu.start(){GREEN}
        pause()
        call("cuGreenCtxDestroy", green)
        pause()
        call("{end}", 0)
    """
    seen = ledgers(lab, code)
    assert [(e["live_bytes"], e["swept_bytes"]) for e in seen] == [(MIB, 0), (MIB, 0), (0, MIB)]
    assert [[c["references"] for c in entry["contexts"]] for entry in seen[:2]] == [[2], [1]]


def test_a_green_context_may_hold_the_last_reference(lab):
    job = start(
        lab,
        f"""
        call("cuInit", 0){GREEN}
        call("cuGreenCtxDestroy", green)
        pause()
    """,
    )
    job.line()
    entry = lab.process(job.pid)
    assert (lab.sim.used(), entry["live_bytes"], entry["swept_bytes"]) == (0, 0, MIB)


@pytest.mark.parametrize("on_device", [True, False])
def test_a_managed_pools_memory_is_managed_and_outlives_its_context(lab, on_device):
    code = f"""
        gpu.start()
        made = make("cuMemAllocFromPoolAsync", 2 * MIB, managed_pool({on_device}), 0)
        call("cuDevicePrimaryCtxReset", 0)
        pause()
        call("cuMemFree_v2", made)
    """
    kept, freed = ledgers(lab, code)
    assert [(a["kind"], a["gpu"]) for a in kept["allocations"]] == [("managed", lab.sim.uuid(0))]
    assert (kept["live_bytes"], freed["live_bytes"]) == (2 * MIB, 0)


def test_a_managed_pools_memory_can_still_be_read_after_the_release(lab):
    code = """
        libc = ctypes.CDLL("libc.so.6")
        gpu.start(), gpu.alloc(MIB)
        made = make("cuMemAllocFromPoolAsync", 2 * MIB, managed_pool(True), 0)
        libc.fdopen.restype = ctypes.c_void_p
        # A stream's buffer is read after the last exit handler.
        stream = ctypes.c_void_p(libc.fdopen(1, b"w"))
        libc.setvbuf(stream, ctypes.c_void_p(made), 0, ctypes.c_size_t(MIB))
        libc.fputs(b"batch", stream)
    """
    result = lab.run(lab.script(PRELUDE + textwrap.dedent(code)))
    assert (result.returncode, result.stdout) == (0, "batch")


def test_a_reset_primary_context_is_followed_when_it_comes_back_unseen(lab):
    code = """
        context = gpu.start()
        gpu.alloc(MIB)
        call("cuDevicePrimaryCtxReset", 0)
        dlvsym = ctypes.CDLL(None).dlvsym
        dlvsym.restype = pointer = ctypes.c_void_p
        dlsym = ctypes.CFUNCTYPE(pointer, pointer, pointer)(dlvsym(None, b"dlsym", b"GLIBC_2.34"))
        retain = dlsym(gpu.cuda._handle, b"cuDevicePrimaryCtxRetain")
        gpu.must(ctypes.CFUNCTYPE(ctypes.c_int, pointer, ctypes.c_int)(retain)(byref(context), 0))
        pause()
        gpu.alloc(2 * MIB)
        pause()
        call("cuDevicePrimaryCtxReset", 0)
    """
    seen = [
        (entry["contexts"][0]["state"], entry["live_bytes"] // MIB, entry["swept_bytes"] // MIB)
        for entry in ledgers(lab, code)
    ]
    assert seen == [("destroyed", 0, 1), ("active", 2, 1), ("destroyed", 0, 3)]


@pytest.mark.parametrize("visible", ["1", "1,0", "uuid"])
def test_a_gpu_is_known_by_its_uuid_not_its_ordinal(lab, visible):
    uuid = lab.sim.uuid(1)
    job = start(
        lab,
        "gpu.start(0), gpu.alloc(MIB), pause()",
        CUDA_VISIBLE_DEVICES=visible.replace("uuid", uuid),
    )
    job.line()
    entry = lab.process(job.pid)
    assert lab.sim.used(1) == MIB
    assert [(g["gpu"], g["ordinal"]) for g in entry["gpus"] if g["live_bytes"]] == [(uuid, 0)]
    assert entry["allocations"][0]["gpu"] == entry["contexts"][0]["gpu"] == uuid


def test_the_ledger_is_exact_under_threads(lab):
    result = lab.run([program("churn"), 3000])
    entry = lab.process(result.pid)
    assert sorted(a["bytes"] // 1024 for a in entry["allocations"]) == [*range(1, 9), 1024]
    assert len({one["thread"] for one in entry["allocations"]}) == 9
    assert (entry["live_bytes"], entry["swept_bytes"]) == (MIB + 36 * 1024, 0)


def test_the_ledger_is_readable_while_written_and_after_sigkill(lab):
    for _ in range(5):
        job = lab.start([program("churn"), 10**12])
        job.line()
        running = lab.process(job.pid)
        job.end(signal.SIGKILL)
        for entry, state in (running, "running"), (lab.process(job.pid), "killed"):
            assert entry["state"] == state
            assert MIB <= entry["live_bytes"] <= MIB + 8 * 512
            assert [one["bytes"] for one in entry["allocations"] if one["bytes"] != 512] == [MIB]


def test_the_ledger_equals_a_model_over_random_calls(lab):
    result = lab.run([program("random_calls")], RC_PARAMS="seed=1 max_success=200 max_size=150")
    assert result.returncode == 0, result.stderr
    assert "passed 200 tests" in result.stderr
