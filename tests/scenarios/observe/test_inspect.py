import os
import shutil
import signal
import struct
import subprocess

import pytest
from lab import INSPECT, MIB, PROGRAMS, line_of, program, wait_until

SOURCE = PROGRAMS / "inspect/two_sites.c"


def start_two_sites(lab, path=None):
    job = lab.start([path or program("two_sites")])
    assert job.line() == "ready"
    return job


def text(lab, *words):
    result = lab.run([INSPECT, *words], shim=False)
    assert result.returncode == 0
    return result.stdout


def test_table_has_a_row_for_each_gpu_and_pid(lab):
    first = start_two_sites(lab)
    code = "import gpu; gpu.start(); gpu.alloc(7 << 20); gpu.say('ready'); input()"
    second = lab.start(lab.script(code), CUDA_VISIBLE_DEVICES=1)
    second.line()
    _, gpu0, row0, gpu1, row1, *_ = (line.split() for line in text(lab).splitlines())
    assert (gpu0[-1], gpu1[-1]) == (lab.sim.uuid(0), lab.sim.uuid(1))
    assert (row0[0], row0[2:4]) == (str(first.pid), ["21.0", "MiB"])  # with its context
    assert (row1[0], row1[2:4]) == (str(second.pid), ["23.0", "MiB"])


def test_pid_shows_function_file_line_and_thread(lab):
    job = start_two_sites(lab)
    shown = text(lab, "--pid", job.pid)
    assert f"load_weights at {SOURCE}:{line_of(SOURCE, '// weights')} (inlined)" in shown
    assert f"main at {SOURCE}:{line_of(SOURCE, '// caller')}" in shown
    assert "2.0 MiB in 2 allocations (device)" in shown
    assert "prefetcher" in shown.partition("By thread")[2]
    weights, batch, _ = lab.process(job.pid)["allocations"]
    assert (weights["thread"], weights["bytes"]) == (job.pid, 3 * MIB)
    assert batch["thread"] != job.pid
    top = batch["stack"][0]
    assert (top["function"], top["line"]) == ("prefetch", line_of(SOURCE, "// batch"))


def test_all_adds_what_ended_processes_left(lab):
    killed, exited = start_two_sites(lab), start_two_sites(lab)
    killed.end(signal.SIGKILL)
    exited.tell()
    exited.end()
    assert lab.inspect()["processes"] == []
    assert "2 ended processes not shown" in text(lab)
    ended = [(p["pid"], p["state"], p["live_bytes"]) for p in lab.inspect("--all")["processes"]]
    assert ended == [(killed.pid, "killed", 5 * MIB), (exited.pid, "exited", 5 * MIB)]


def test_a_context_whose_owner_is_dead_is_reported_with_its_holder(lab):
    code = """
        import gpu, os, time
        gpu.start(); gpu.alloc(9 << 20)
        worker = os.fork()
        if worker:
            gpu.say(worker)
        time.sleep(600)
    """
    job = lab.start(lab.script(code), CUDACLEAN_FORK="keep", CUDACLEAN_ORPHANS="report")
    worker = int(job.line())
    assert lab.inspect()["findings"] == []
    job.end(signal.SIGKILL)
    seen = lab.inspect()
    findings = {finding["kind"]: finding for finding in seen["findings"]}
    assert findings["inherited-holder"]["pid"] == worker
    assert findings["orphaned-context"]["pid"] == job.pid
    assert "9.0 MiB" in findings["orphaned-context"]["message"]
    assert [process["state"] for process in seen["processes"]] == ["killed"]
    os.kill(worker, signal.SIGKILL)
    wait_until(lambda: lab.inspect()["findings"] == [])


IPC = """
    import ctypes, gpu, sys
    class Handle(ctypes.Structure):
        _fields_ = [("bytes", ctypes.c_ubyte * 64)]
    gpu.start()
    if len(sys.argv) == 1:
        address, handle = gpu.alloc(8 << 20), Handle()
        gpu.must(gpu.cuda.cuIpcGetMemHandle(ctypes.byref(handle), address))
        gpu.say(bytes(handle).hex())
        input()
        gpu.free(address)
    else:
        address, handle = ctypes.c_uint64(), Handle.from_buffer_copy(bytes.fromhex(sys.argv[1]))
        gpu.must(gpu.cuda.cuIpcOpenMemHandle_v2(ctypes.byref(address), handle, 1))
    gpu.say("done")
    input()
"""


@pytest.mark.parametrize("exporter_does", ["free", "die"])
def test_the_importer_is_the_holder_and_bytes_count_once(lab, exporter_does):
    script = lab.script(IPC)
    exporter = lab.start(script)
    importer = lab.start([*script, exporter.line()])
    importer.line()
    both = lab.inspect()["processes"]
    assert [(p["live_bytes"], p["imported_bytes"]) for p in both] == [(8 * MIB, 0), (0, 8 * MIB)]
    if exporter_does == "free":
        exporter.tell()
        exporter.line()
    else:
        exporter.end(signal.SIGKILL)
    assert lab.sim.used() == 8 * MIB
    seen = lab.inspect()
    (holder,) = [holder for holder in seen["holders"] if holder["pid"] == importer.pid]
    assert any(fact.startswith("it holds 8.0 MiB") for fact in holder["evidence"])
    assert sum(p["live_bytes"] for p in seen["processes"]) <= 8 * MIB
    expected = ["orphaned-context"] if exporter_does == "die" else []
    assert [finding["kind"] for finding in seen["findings"]] == expected


@pytest.mark.parametrize(
    "damage",
    [
        lambda whole: b"",
        lambda whole: b"not a ledger" * 1000,
        lambda whole: whole[:5000],
        lambda whole: whole[:8] + struct.pack("I", 99) + whole[12:],
        lambda whole: whole[: struct.unpack_from("I", whole, 12)[0]] + b"\xff" * len(whole),
    ],
    ids=["empty", "junk", "cut", "newer", "records"],
)
def test_a_damaged_ledger_is_named_and_the_rest_shown(lab, damage):
    job = start_two_sites(lab)
    (good,) = lab.ledgers.iterdir()
    bad = lab.ledgers / "bad.ledger"
    bad.write_bytes(damage(good.read_bytes()))
    result = lab.run([INSPECT, "--all"], shim=False)
    assert (result.returncode, result.stderr.count(str(bad))) == (0, 1)
    assert str(job.pid) in result.stdout
    assert [problem["file"] for problem in lab.inspect()["problems"]] == [str(bad)]


def test_a_replaced_binary_is_shown_as_changed_not_with_wrong_names(lab):
    copy = shutil.copy(program("two_sites"), lab.folder)
    job = start_two_sites(lab, copy)
    job.end(signal.SIGKILL)
    shutil.copy(INSPECT, copy)
    top = lab.process(job.pid)["allocations"][0]["stack"][0]
    assert (top["function"], top["changed"]) == ("", True)


@pytest.mark.parametrize("debug_file", [True, False])
def test_a_stripped_binary_takes_names_from_its_debug_file(lab, debug_file):
    copy = shutil.copy(program("two_sites"), lab.folder)
    subprocess.run(["objcopy", "--only-keep-debug", copy, f"{copy}.debug"], check=True)
    subprocess.run(["objcopy", "-S", f"--add-gnu-debuglink={copy}.debug", copy], check=True)
    if not debug_file:
        os.remove(f"{copy}.debug")
    top = lab.process(start_two_sites(lab, copy).pid)["allocations"][0]["stack"][0]
    expected = ("load_weights", line_of(SOURCE, "// weights")) if debug_file else ("", 0)
    assert (top["function"], top["line"]) == expected


def test_a_pid_from_another_namespace_is_not_taken_for_ours(lab):
    job = lab.start(["unshare", "-rpf", "--mount-proc", "--kill-child", program("two_sites")])
    job.line()
    (process,) = lab.inspect()["processes"]
    (holder,) = lab.inspect()["holders"]
    assert (process["state"], process["namespace_pid"]) == ("running", 1)
    assert (holder["pid"], holder["namespace_pid"]) == (process["pid"], 1)
    os.kill(holder["pid"], signal.SIGKILL)
    job.end()
    (process,) = lab.inspect("--all")["processes"]
    assert (process["state"], process["foreign_namespace"]) == ("killed", True)
    assert lab.inspect("--pid", 1)["processes"] == []


@pytest.mark.parametrize("words", [["--pid", "x"], ["--pid", "-1"], ["--nonsense"]])
def test_bad_usage_exits_2(lab, words):
    result = lab.run([INSPECT, *words], shim=False)
    assert (result.returncode, result.stdout) == (2, "")
    assert "--help" in result.stderr
