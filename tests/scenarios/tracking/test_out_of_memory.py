"""The message on running out of memory, and what the ledger keeps of it."""

import re
import shutil
import signal
import textwrap

import pytest
from lab import CONTEXT, CUDACLEAN, MIB, PROGRAMS, SHIM, alive, line_of, program, wait_until
from test_tracking import PRELUDE

SOURCE = PROGRAMS / "limit/last_job.c"
WEIGHTS = f"last_job.c:{line_of(SOURCE, '// weights')}"
WORKSPACE = f"last_job.c:{line_of(SOURCE, '// workspace')}"
PATIENT = {"CUDACLEAN_EXPLAIN_DEADLINE": "60s"}
UNDISTURBED = "error 2, 0 signals, no child"


def python(lab, code, **settings):
    return lab.start(lab.script(PRELUDE + textwrap.dedent(code)), **{**PATIENT, **settings})


def last_job(lab, has=40, wants=2000, **settings):
    job = lab.start([program("last_job"), has, wants], **{**PATIENT, **settings})
    assert job.line() == UNDISTURBED
    return job


def row(text, mark):
    (found,) = [line for line in text.splitlines() if mark in line and "the largest: " not in line]
    return found.strip()


def test_the_last_of_ten_jobs_is_told_who_holds_the_rest(lab):
    sizes = range(85, 94)
    others = [
        python(lab, f"gpu.start(), gpu.alloc({size} * MIB), pause()", shim=size % 2 == 0)
        for size in sizes
    ]
    elsewhere = python(lab, "gpu.start(1), gpu.alloc(MIB), pause()")
    for other in [*others, elsewhere]:
        other.line()
    bare = last_job(lab, 40, 200, shim=False)
    assert (bare.tell(), bare.end(), bare.messages()) == (None, 0, "")

    job = last_job(lab, 40, 200)
    text = job.messages()
    assert text.count("cudaclean:") == 1
    assert "asked for 200.0 MiB on cuda:0, which has 19.0 MiB free of 1.0 GiB" in text
    assert WORKSPACE in row(text, "Asked by")
    assert row(text, WEIGHTS).startswith("40.0 MiB")
    assert (len(text.splitlines()), row(text, "5 more")) == (15, "515.0 MiB  5 more")
    assert "reap would free nothing" in text
    assert "may recover" in text
    whole = lab.cudaclean("oom", "--pid", job.pid).stdout.partition("At that moment")[2]
    then = whole.partition("would free nothing")[0]
    for size, other in zip(sizes, others, strict=True):
        assert row(then, f"pid {other.pid} ").startswith(f"{size + CONTEXT // MIB}.0 MiB")
    assert len(re.findall(r"  pid \d+ ", then)) == 9


def test_threads_that_fail_at_once_each_get_their_own_message(lab):
    code = """
        import threading
        context, together = gpu.start(), threading.Barrier(4)
        def ask(size):
            gpu.cuda.cuCtxSetCurrent(context), together.wait()
            exec(f"def wants_{size}(): alloc(out, ctypes.c_size_t({size << 30}))", globals())
            globals()[f"wants_{size}"]()
        alloc, out = gpu.cuda.cuMemAlloc_v2, byref(ctypes.c_uint64())
        threads = [threading.Thread(target=ask, args=[size]) for size in (2, 3, 4, 5)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
    """
    job = python(lab, code)
    assert job.end() == 0
    pattern = r"step. (\d).0 GiB at once.*\n  Asked by wants_(\d) .*\n.*\n.* asked for (\d).0 GiB"
    assert sorted(re.findall(pattern, job.messages())) == [(size,) * 3 for size in "2345"]


def test_what_is_listed_is_what_was_alive_at_the_failure(lab):
    code = """
        gpu.start()
        def before():
            return make("cuMemAlloc_v2", 600 * MIB)
        def after():
            return make("cuMemAlloc_v2", 700 * MIB)
        held = before()
        attempt("cuMemAlloc_v2", byref(ctypes.c_uint64()), 600 * MIB)
        call("cuMemFree_v2", held), after(), pause()
    """
    job = python(lab, code)
    job.line()
    shown = lab.cudaclean("oom", "--pid", job.pid).stdout
    assert ("600.0 MiB  " in shown, "700.0 MiB  " in shown) == (True, False)


def test_it_says_what_reap_would_free(lab):
    code = """
        import os, time
        gpu.start(), gpu.alloc(900 * MIB)
        if os.fork() == 0:
            gpu.say("forked")
        time.sleep(600)
    """
    parent = python(lab, code, CUDACLEAN_FORK="keep", CUDACLEAN_ORPHANS="report")
    parent.line()
    parent.end(signal.SIGKILL)
    text = last_job(lab, 40, 200).messages()
    assert row(text, f"pid {parent.pid} ").startswith("916.0 MiB")
    assert "916.0 MiB is abandoned. To free it: cudaclean reap --gpu 0 --yes" in text
    assert lab.cudaclean("reap", "--gpu", "0", "--yes").returncode == 0
    wait_until(lambda: lab.sim.used() == 40 * MIB)


def test_later_failures_are_kept_in_bounded_form_even_with_the_log_off(lab):
    job = last_job(lab, CUDACLEAN_LOG="off")
    job.end(signal.SIGKILL)
    assert job.messages() == ""
    kept = lab.process(job.pid)["out_of_memory"]
    assert (kept["count"], kept["first"]["bytes"]) == (20, 2000 * MIB)
    assert [one["bytes"] - 2000 * MIB for one in kept["latest"]] == list(range(12, 20))
    last = kept["latest"][-1]
    assert (last["cause"], last["gpu"]) == ("allocation", lab.sim.uuid(0))
    assert last["time"] >= kept["first"]["time"]
    assert last["stack"][0]["line"] == line_of(SOURCE, "// workspace")
    for command in ("inspect", "oom"):
        assert WORKSPACE in lab.cudaclean(command, "--pid", job.pid).stdout
    assert lab.cudaclean("oom", "--pid", job.pid + 1).returncode == 2


def test_a_hung_nvml_costs_only_its_figures(lab):
    other = python(lab, "gpu.start(), gpu.alloc(100 * MIB), pause()")
    other.line()
    settings = {"CUDASIM_FAULTS": "nvmlInit=hang", "CUDACLEAN_EXPLAIN_DEADLINE": "6s"}
    text = last_job(lab, **settings).messages()
    assert "848.0 MiB free" in text
    assert "NVML gave no figures" in text
    assert row(text, f"pid {other.pid} ").startswith("100.0 MiB")


@pytest.mark.parametrize(
    "tools",
    [None, "not a program", "#!/bin/sh\nprintf 'half a li'; exec sleep 600"],
    ids=["missing", "broken", "hung"],
)
def test_the_message_comes_without_the_tools(lab, tools):
    shim = install(lab, tools)
    job = last_job(lab, LD_PRELOAD=shim, CUDACLEAN_EXPLAIN_DEADLINE="300ms")
    text = job.messages()
    assert "which has 964.0 MiB free of 1.0 GiB. It holds 40.0 MiB there." in text
    assert f"cudaclean oom --pid {job.pid}" in text
    assert "half a li" not in text


def install(lab, tools):
    """A copy of the shim, with this text as the program beside it."""
    for folder in ("lib", "bin"):
        (lab.folder / folder).mkdir()
    if tools is not None:
        (lab.folder / "bin/cudaclean").write_text(tools)
        (lab.folder / "bin/cudaclean").chmod(0o755)
    return shutil.copy(SHIM, lab.folder / "lib")


def test_the_tools_get_no_device_file_and_no_shim(lab):
    tools = f'#!/bin/sh\n(ls -l /proc/$$/fd; cat /proc/$$/maps) > seen\nexec {CUDACLEAN} "$@"'
    job = last_job(lab, LD_PRELOAD=install(lab, tools), CUDASIM_CLOEXEC=0)
    assert WEIGHTS in job.messages()
    seen = (lab.folder / "seen").read_text()
    assert "/dev/null" in seen
    assert str(lab.sim.folder) not in seen
    assert SHIM.name not in seen


@pytest.mark.parametrize(
    "making", ['"cuDevicePrimaryCtxRetain", out, 1', '"cuCtxCreate_v2", out, 0, 1']
)
def test_a_context_that_does_not_fit_is_explained(lab, making):
    other = python(lab, "gpu.start(1), gpu.alloc(1000 * MIB), pause()")
    other.line()
    code = f"""
        out = byref(ctypes.c_void_p())
        call("cuInit", 0)
        gpu.say(attempt({making})), input()
    """
    job = python(lab, code)
    assert job.line() == "2"
    assert "asked for a context on cuda:1" in job.messages()
    assert "GPU 1 has 4.0 MiB free" in job.messages()
    assert row(job.messages(), f"pid {other.pid} ").startswith("1016.0 MiB")
    assert lab.process(job.pid)["out_of_memory"]["first"]["cause"] == "context"


def test_a_capture_survives_the_message(lab):
    code = """
        gpu.start()
        stream = make("cuStreamCreate", 1)
        call("cuStreamBeginCapture_v2", stream, 0)
        failed = attempt("cuMemCreate", byref(ctypes.c_uint64()), 2048 * MIB, located(), 0)
        gpu.say(failed, attempt("cuStreamEndCapture", stream, byref(ctypes.c_void_p())))
    """
    job = python(lab, code)
    assert job.line() == "2 0"
    assert "which has 1004.0 MiB free" in job.messages()


def test_a_job_killed_while_it_waits_for_the_tools_leaves_nothing(lab):
    shim = install(lab, "#!/bin/sh\necho $$ $PPID > pids.new; mv pids.new pids; exec sleep 600")
    job = lab.start([program("last_job"), 40, 2000], LD_PRELOAD=shim, **PATIENT)
    wait_until((lab.folder / "pids").exists)
    helpers = (lab.folder / "pids").read_text().split()
    seen = lab.inspect()
    assert {one["verdict"] for one in seen["holders"]} == {"in-use"}
    assert [one["kind"] for one in seen["findings"]] == ["out-of-memory"]
    job.end(signal.SIGKILL)
    wait_until(lambda: not any(map(alive, helpers)))
    assert lab.sim.used() == 0
