"""CUDACLEAN_LIMIT."""

import re
import textwrap

import pytest
from lab import GIB, MIB, TORCH_PYTHON, program
from test_tracking import KINDS, PRELUDE

HELPERS = """
gpu.start()
pool = lambda on_host: make("cuMemPoolCreate", located(on_host))
def refusal(name, *arguments):
    out = ctypes.c_uint64()
    result = attempt(name, byref(out), *arguments)
    assert result == 0 or out.value == 0
    return result
def info():
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    call("cuMemGetInfo_v2", byref(free), byref(total))
    return free.value // MIB, total.value // MIB
"""


def script(lab, code):
    return lab.script(PRELUDE + HELPERS + textwrap.dedent(code))


def output(lab, code, limit, **settings):
    result = lab.run(script(lab, code), CUDACLEAN_LIMIT=limit, CUDACLEAN_LOG="off", **settings)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.splitlines()


@pytest.mark.parametrize(("kind", "making", "free"), KINDS, ids=[row[0] for row in KINDS])
def test_each_kind_of_device_memory_stops_at_the_limit(lab, kind, making, free):
    code = f"""
        first, second = make({making}), make({making})
        gpu.say(refusal({making})), input()
        call("{free}", first, 0)
        gpu.say(refusal({making}))
    """
    job = lab.start(script(lab, code), CUDACLEAN_LIMIT="4MiB", CUDACLEAN_LOG="off")
    on_host = kind == "pinned" or kind.startswith("host")
    assert (job.line(), lab.sim.used()) == (("0", 0) if on_host else ("2", 4 * MIB))
    job.tell()
    assert job.line() == "0"


@pytest.mark.parametrize(
    "making",
    [
        '"cuMemAlloc_v2", size',
        '"cuMemAllocManaged", size, 1',
        '"cuMemAllocAsync", size, 0',
        '"cuMemAllocFromPoolAsync", size, pool(False), 0',
        '"cuMemAllocFromPoolAsync", size, managed_pool(True), 0',
        '"cuMemCreate", size, located(), 0',
    ],
)
def test_past_the_limit_the_driver_is_asked_for_no_more_than_a_page(lab, making):
    trace = lab.folder / "trace"
    code = f"print(*(refusal({making}) for size in (100 * MIB, 4096 * MIB)))"
    assert output(lab, code, "64M", CUDASIM_TRACE=trace) == ["2 2"]
    assert re.findall(r" asked (\d+)", trace.read_text()) == [str(2 * MIB)] * 2


def test_the_limit_is_for_each_gpu_and_is_what_the_program_is_told(lab):
    code = """
        gpu.alloc(48 * MIB)
        print(info(), make("cuDeviceTotalMem_v2", 0) // MIB)
        print(refusal("cuMemCreate", 64 * MIB, located(device=1), 0))
        gpu.start(1)
        print(info(), refusal("cuMemAlloc_v2", 1))
    """
    assert output(lab, code, "64 mb") == ["(16, 64) 64", "0", "(0, 64) 2"]
    unchanged = output(lab, code, None, shim=False)
    assert unchanged == ["(956, 1024) 1024", "0", "(940, 1024) 0"]
    assert output(lab, code, None) == output(lab, code, "8G") == unchanged


def test_free_memory_is_never_more_than_the_gpu_has(lab):
    other = lab.start(script(lab, "gpu.alloc(964 * MIB), pause()"))
    other.line()
    assert output(lab, "print(info())", "64M") == ["(24, 64)"]


def test_bad_arguments_get_the_drivers_own_error_past_the_limit(lab):
    code = """
        print(attempt("cuMemAlloc_v2", 0, 8 * MIB), refusal("cuMemAlloc_v2", 0))
        print(refusal("cuMemAllocManaged", 8 * MIB, 99))
        print(refusal("cuMemCreate", 8 * MIB + 1, located(), 0))
        print(refusal("cuMemAllocPitch_v2", byref(ctypes.c_size_t()), MIB, 8, 3))
        call("cuCtxSetCurrent", 0)
        print(refusal("cuMemAlloc_v2", 8 * MIB))
    """
    expected = ["1 1", "1", "1", "1", "201"]
    assert output(lab, code, "1M") == output(lab, code, None, shim=False) == expected


def test_a_pitch_that_passes_the_limit_is_refused_and_given_back(lab):
    code = """
        gpu.say(refusal("cuMemAllocPitch_v2", byref(ctypes.c_size_t()), 8, 4096, 4), *info())
        input()
    """
    job = lab.start(script(lab, code), CUDACLEAN_LIMIT="1M")
    assert (job.line(), lab.sim.used()) == ("2 1 1", 0)
    assert "asked for 2.0 MiB on cuda:0, where CUDACLEAN_LIMIT leaves it" in job.messages()
    assert lab.process(job.pid)["out_of_memory"]["first"]["cause"] == "limit"


def test_a_failed_call_gives_no_room_and_takes_none(lab):
    code = """
        print(refusal("cuMemAlloc_v2", 4 * MIB), info())
        print(attempt("cuMemFree_v2", gpu.alloc(3 * MIB)), info())
    """
    faults = "cuMemAlloc=error:999@1,cuMemFree=error:999@1"
    assert output(lab, code, "4M", CUDASIM_FAULTS=faults) == ["999 (4, 4)", "999 (1, 4)"]


def test_an_allocation_in_a_graph_capture_is_not_counted(lab):
    code = """
        stream = make("cuStreamCreate", 1)
        call("cuStreamBeginCapture_v2", stream, 0)
        print(refusal("cuMemAllocAsync", 8 * MIB, stream), info())
        call("cuStreamEndCapture", stream, byref(ctypes.c_void_p()))
    """
    assert output(lab, code, "4M") == ["0 (4, 4)"]


def test_racing_threads_get_exactly_the_limit(lab):
    slow = {"CUDASIM_FAULTS": "cuMemAlloc=sleep:2", "CUDACLEAN_LOG": "off"}
    filled = lab.run([program("race_to_limit"), "fill"], CUDACLEAN_LIMIT="50M", **slow)
    assert filled.stdout == "50 8\n"
    assert lab.process(filled.pid)["peak_bytes"] == 50 * MIB
    assert lab.run([program("race_to_limit"), "churn"], CUDACLEAN_LIMIT="8M").stdout == "4000 0\n"


NO_UNIT = " (with no unit it counts bytes, not GiB, MiB or a fraction of the GPU)"
CAUSES = {
    "lots": "",
    "-1G": "",
    "0.5": NO_UNIT,
    "1.0": NO_UNIT,
    "8": NO_UNIT,
    "8192": NO_UNIT,
    "50%": " (a percentage is not supported)",
}


@pytest.mark.parametrize("value", CAUSES)
def test_a_bad_limit_is_one_warning_and_no_limit(lab, value):
    result = lab.run(script(lab, "print(info())"), CUDACLEAN_LIMIT=value)
    assert result.stdout == "(1004, 1024)\n"
    (warning,) = result.stderr.splitlines()
    said = f"CUDACLEAN_LIMIT={value} is not a size such as 8GiB{CAUSES[value]}; using off."
    assert warning.endswith(said)


@pytest.mark.parametrize(("value", "total"), [("0", 1024), ("0.5G", 512), (64 * MIB, 64)])
def test_a_limit_that_only_looks_like_a_mistake_is_taken_in_silence(lab, value, total):
    result = lab.run(script(lab, "print(info()[1])"), CUDACLEAN_LIMIT=value)
    assert (result.stdout, result.stderr) == (f"{total}\n", "")


@pytest.mark.parametrize(
    "words", ["run --wait-for", "check --max-peak", "check --min-growth", "check --slack"]
)
def test_no_size_option_takes_a_fraction_for_zero(lab, words):
    result = lab.cudaclean(*words.split(), "0.5", "--", "echo", "started")
    assert (result.returncode, result.stdout) == (2, "")
    assert '"0.5" is not a size such as 8GiB' in result.stderr


@pytest.mark.torch
def test_pytorch_runs_out_at_the_limit(lab):
    _, path = lab.script("""
        import torch
        kept = torch.empty(192 << 20, dtype=torch.uint8, device="cuda")
        print(*torch.cuda.mem_get_info())
        try:
            torch.empty(128 << 20, dtype=torch.uint8, device="cuda")
        except torch.OutOfMemoryError:
            print("refused")
        print(torch.empty(64 << 20, dtype=torch.uint8, device="cuda").numel())
    """)
    settings = {"CUDACLEAN_LIMIT": GIB // 4, "CUDACLEAN_EXPLAIN_DEADLINE": "60s"}
    result = lab.run([TORCH_PYTHON, path], frameworks=True, **settings)
    assert result.stdout.splitlines() == [f"{64 * MIB} {256 * MIB}", "refused", f"{64 * MIB}"]
    assert result.stderr.count("out of memory") == 1
    assert "job0.py:2" in result.stderr
    assert "job0.py:5" in result.stderr
