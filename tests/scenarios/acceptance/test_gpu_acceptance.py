"""The logic of scripts/gpu-acceptance.sh, on the simulator."""

import json
import os
import re
import tarfile

import pytest
from lab import BUILD, ROOT, TORCH_PYTHON, line_of

SCRIPT = ROOT / "scripts/gpu-acceptance.sh"
MODULES = f"{ROOT}/tests/gpu:{ROOT}/tests/simulator"
SETTINGS = {"shim": False, "CUDACLEAN_TEST_BUILD": BUILD}


def accept(lab, *words, script=SCRIPT, status=0, **settings):
    """Returns the results by check and case."""
    file = lab.folder / "results.json"
    argv = [script, "--no-build", "--json", file, *words]
    result = lab.run(argv, timeout=500, **SETTINGS, **settings)
    assert result.returncode == status, result.stdout + result.stderr
    results = {(row["check"], row["name"]): row for row in json.loads(file.read_text())["results"]}
    assert all(name in result.stdout for _, name in results)
    return results


def unpacked(archive):
    """Its files' bytes, by their paths below the top folder."""
    with tarfile.open(archive) as files:
        return {one.name.partition("/")[2]: files.extractfile(one).read() for one in files}


def test_no_gpu_is_77(lab):
    result = lab.run([SCRIPT], CUDASIM_DIR=None, **SETTINGS)
    assert (result.returncode, result.stdout) == (77, "")
    assert "No usable GPU" in result.stderr


@pytest.mark.parametrize(
    "words",
    [
        ["--frobnicate"],
        ["--pack"],
        ["--only", "nothing"],
        ["--only", "kill:nothing"],
        ["--part", "nothing"],
        ["--part", "questions", "--only", "kill"],
        ["--seconds", "0"],
    ],
)
def test_bad_usage_is_2(lab, words):
    assert lab.run([SCRIPT, "--no-build", *words], **SETTINGS).returncode == 2


def test_every_module_runs_and_the_answers_are_the_simulators(lab):
    results = accept(lab, "--simulated")
    archives = sorted((lab.folder / "acceptance-results").iterdir(), key=os.path.getmtime)
    assert [path.name for path in archives] == [
        f"{part}.tar.gz" for part in ("questions", "cleanup", "leaks", "training")
    ]
    saved = [json.loads(unpacked(path)["results.json"]) for path in archives]
    assert [row for part in saved for row in part["results"]] == list(results.values())
    assert {(part["stopped"], part["device"]) for part in saved} == {(None, "simulated driver")}
    modules = {path.stem for path in (ROOT / "tests/gpu/checks").glob("*.py")}
    assert {check for check, _ in results} == modules
    assert [row["check"] for row in saved[0]["results"][:3]] == ["record", "mappings", "lookup"]
    for case in ("SIGKILL with workers", "SIGTERM with workers"):
        assert results["pinned", case]["status"] == "pass"
    for case in ("driver SIGKILL", "driver SIGKILL 60%"):
        assert results["kill", case]["status"] == "pass"
    assert results["forked_child", "leaves by exit()"]["data"]["under"]["status"] == 7
    assert results["ending", "driver exit"]["data"]["under"]["status"] == 3
    assert results["kill", "torch SIGKILL"]["status"] == "not-run"
    for check in ("launcher", "run", "holders", "reap", "doctor"):
        assert {row["status"] for row in results.values() if row["check"] == check} == {"pass"}
    assert results["mappings", "mappings alone"]["data"]["keep_memory"] is True
    for kind in ("device", "managed", "stream-ordered", "virtual"):
        assert results["limit", kind]["data"]["code"] == 2
    for how in ("exit", "SIGINT", "SIGTERM", "SIGHUP"):
        data = results["release", f"driver {how}"]["data"]
        assert (data["release"], data["workers"]) == ("done", 2)
        assert data["seconds"] is not None


def test_a_driver_that_refuses_the_release_gives_the_other_answer(lab):
    faults = "cuDevicePrimaryCtxReset=error:999,cuDevicePrimaryCtxRelease=error:999"
    results = accept(lab, "--simulated", "--only", "release", CUDASIM_FAULTS=faults)
    assert results["release", "driver SIGTERM"]["data"]["release"] == "failed"


def test_a_failing_check_is_1_and_the_rest_still_run(lab):
    words = ["--simulated", "--only", "graph", "--only", "lookup"]
    results = accept(lab, *words, status=1, CUDASIM_FAULTS="cuStreamEndCapture=error:901")
    assert results["graph", "driver"]["status"] == "fail"
    assert results["lookup", "after cuInit"]["status"] == "pass"


def test_a_slower_end_shows_in_the_figures(lab):
    words = ["--simulated", "--only", "ending:driver SIGTERM"]
    results = accept(lab, *words, CUDASIM_FAULTS="cuCtxSynchronize=hang")
    under = results["ending", "driver SIGTERM"]["data"]["under"]
    assert under["exit"] > 0.03 and under["release"] == "not-needed"


def recorded(lab, **settings):
    accept(lab, "--simulated", "--only", "record", **settings)
    return lab.folder / "acceptance-results/only.tar.gz"


def compare(lab, file):
    return lab.run([SCRIPT, "--no-build", "--compare", file], **SETTINGS)


def test_a_recording_has_each_stage_and_equals_its_own_driver(lab):
    file = recorded(lab)
    (lab.folder / "recording.json").write_bytes(unpacked(file)["recording.json"])
    stages = json.loads((lab.folder / "recording.json").read_text())["stages"]
    counts = {name: len(stage["descriptors"]) for name, stage in stages.items()}
    assert counts == dict(start=0, nvmlInit=3, cuInit=5, context=6, pinned=6, fork=6, kill=6)
    assert (stages["context"]["threads"], stages["fork"]["threads"]) == (["cuda-EvtHandlr"], [])
    assert stages["kill"]["nvml"]["processes"] == [{"who": "job", "bytes": (256 + 128) << 20}]
    assert all("mr" in mapping["flags"] for mapping in stages["kill"]["mappings"])
    for result in (compare(lab, file), compare(lab, "recording.json")):
        assert (result.returncode, result.stdout.split()[:2]) == (0, ["0", "differences"])


def test_another_drivers_differences_are_listed_where_they_appear(lab):
    other = {"CUDASIM_CLOEXEC": 0, "CUDASIM_PINNED": "device", "CUDASIM_CONTEXT_BYTES": 500 << 20}
    result = compare(lab, recorded(lab, **other))
    lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert result.returncode == 1
    assert "cuInit descriptor of nvidia-uvm, kept on exec: 1 recorded, 0 simulated" in lines
    assert "context NVML's figure for: job: 756 MiB recorded, 384 MiB simulated" in lines
    assert "pinned mapping of nvidiactl, 6,144 KiB, rw-s: 1 recorded, 0 simulated" in lines
    assert not [line for line in lines if line.startswith(("start", "kill"))]


@pytest.mark.parametrize("text", ["", "[]", '{"results": []}', '{"format": 2}'])
def test_a_file_that_is_no_recording_is_2(lab, text):
    (lab.folder / "file").write_text(text)
    result = compare(lab, "file")
    assert (result.returncode, "file is no usable recording.json" in result.stderr) == (2, True)


def test_on_a_gpu_that_it_finds_it_ends_only_its_own_processes(lab):
    bystander = lab.start(
        lab.script("import gpu; gpu.start(); gpu.alloc(64 << 20); gpu.say('up'); input()")
    )
    bystander.line()
    assert accept(lab, "--only", "mappings")["mappings", "mappings alone"]["status"] == "answer"
    assert lab.sim.used_by_pid() == {bystander.pid: 64 << 20}


def test_reap_is_kept_to_the_checks_own_processes(lab):
    code = """
        import os, time, gpu
        gpu.start(); gpu.alloc(64 << 20)
        if os.fork() == 0:
            time.sleep(600)
    """
    stranger = lab.run(lab.script(code), shim=False)
    assert [holder["verdict"] for holder in lab.inspect()["holders"]] == ["abandoned"]
    results = accept(lab, "--only", "reap")
    assert {row["status"] for row in results.values()} == {"pass"}
    assert lab.sim.used_by_pid() == {stranger.pid: 64 << 20}


def test_the_bundle_runs_elsewhere_on_its_own_libraries(lab):
    bundle = lab.folder / "bundle.tar.gz"
    packed = lab.run([SCRIPT, "--no-build", "--pack", bundle], **SETTINGS)
    assert packed.returncode == 0, packed.stderr
    assert bundle.stat().st_size < 50e6
    assert lab.run(["tar", "xf", bundle], shim=False).returncode == 0
    top = lab.folder / "cudaclean-acceptance"

    files = [*top.glob("build/bin/*"), top / "build/lib/cudaclean/libunwind.so.8"]
    loaded = re.findall(r"(\S+) => (\S+)", lab.run(["ldd", *files], shim=False).stdout)
    outside = {name.partition(".")[0] for name, path in loaded if not path.startswith(str(top))}
    assert "libc" in outside
    assert outside <= {"libc", "libm", "libdl", "libpthread", "librt"}

    script = top / "scripts/gpu-acceptance.sh"
    results = accept(lab, "--simulated", "--part", "questions", "--out", "out", script=script)
    assert results["lookup", "after cuInit"]["status"] == "pass"
    assert os.listdir(lab.folder / "out") == ["questions.tar.gz"]
    code = "from checks.verdicts import *; print(*(FOLDER / f'{n}.py' for n in PROGRAMS))"
    path = f"{top}/tests/gpu:{top}/tests/simulator"
    programs = lab.run(lab.script(code), shim=False, PYTHONPATH=path).stdout.split()
    assert {(one.startswith(str(top)), os.path.exists(one)) for one in programs} == {(True, True)}


@pytest.mark.torch
@pytest.mark.parametrize("check", ["allocators", "kill", "release", "ending"])
def test_the_pytorch_cases(lab, check):
    results = accept(lab, "--simulated", "--only", check, CUDACLEAN_TEST_TORCH_PYTHON=TORCH_PYTHON)
    assert {row["status"] for row in results.values()} <= {"pass", "answer"}


@pytest.mark.torch
def test_the_overhead_is_measured_and_the_runtime_is_asked_for_the_limit(lab):
    words = ["--simulated", "--only", "overhead", "--only", "limit"]
    results = accept(lab, *words, CUDACLEAN_TEST_TORCH_PYTHON=TORCH_PYTHON)
    overhead = results["overhead", "training step"]
    assert (overhead["status"], len(overhead["data"]["pairs"])) == ("answer", 2)
    assert results["limit", "device properties"]["data"]["shows_limit"] is True


@pytest.mark.parametrize(
    ("with_shim", "status", "figure"),
    [
        ([1.000, 1.001, 1.002], "pass", "+0.10% +/- 0.25%"),
        ([1.010, 1.011, 1.012], "fail", "+1.10% +/- 0.25%"),
        ([0.990, 1.000, 1.010], "answer", "0.00% +/- 2.48%"),
    ],
)
def test_the_overhead_is_judged_only_beyond_its_noise(lab, with_shim, status, figure):
    code = f"""
        from checks.overhead import judge
        result = judge("", [(1, seconds) for seconds in {with_shim}])
        print(result.status, result.detail)
    """
    shown = lab.run(lab.script(code), shim=False, PYTHONPATH=MODULES).stdout
    assert shown.startswith(status) and figure in shown


def test_another_error_past_the_limit_fails(lab):
    words = ["--simulated", "--only", "limit"]
    results = accept(lab, *words, status=1, CUDASIM_FAULTS="cuMemCreate=error:1")
    assert [name for (_, name), row in results.items() if row["status"] == "fail"] == ["virtual"]


def test_check_must_agree_with_the_sanitizer(lab):
    stand_in = lab.folder / "compute-sanitizer"
    stand_in.write_text("#!/bin/sh\necho '========= LEAK SUMMARY: 4,194,304 bytes leaked'\n")
    stand_in.chmod(0o755)
    path = f"{lab.folder}:{lab.env()['PATH']}"
    results = accept(lab, "--simulated", "--only", "leak_gate", status=1, PATH=path)
    assert results["leak_gate", "leak of 4 MiB"]["status"] == "pass"
    assert results["leak_gate", "leak of 0 MiB"]["status"] == "fail"


@pytest.mark.torch
def test_check_is_tried_on_a_healthy_and_a_leaking_pytorch_program(lab):
    words = [
        "--only",
        "verdicts:healthy_policy_gradient",
        "--only",
        "verdicts:leak_running_statistics",
    ]
    results = accept(lab, "--simulated", *words, CUDACLEAN_TEST_TORCH_PYTHON=TORCH_PYTHON)
    assert [(row["status"], row["data"]["result"]) for row in results.values()] == [
        ("pass", "failed"),
        ("pass", "passed"),
    ]


@pytest.mark.torch
def test_workers_with_pinned_batches_keep_the_memory_only_without_the_shim(lab):
    words = ["--simulated", "--only", "pin_memory"]
    (row,) = accept(lab, *words, CUDACLEAN_TEST_TORCH_PYTHON=TORCH_PYTHON).values()
    without, under = row["data"]["without"], row["data"]["under"]
    assert (row["status"], under["pinned"], under["right"]) == ("pass", 18, 18)
    assert (without["seconds"], under["seconds"] is not None) == (None, True)


def test_a_program_from_nvcc_is_judged_and_its_static_runtime_cannot_start_here(lab):
    toolkit = os.environ["CUDACLEAN_TEST_CUDART"]
    path = f"{toolkit}/bin:{lab.env()['PATH']}"
    trace = lab.folder / "trace"
    # The wheel lacks the name that a linker looks for.
    (lab.folder / "libcudart.so").symlink_to(f"{toolkit}/lib/libcudart.so.13")
    settings = {"PATH": path, "LIBRARY_PATH": lab.folder, "CUDASIM_TRACE": trace}
    results = accept(lab, "--simulated", "--only", "nvcc", **settings)
    assert [row["status"] for row in results.values()] == ["not-run"] * 2 + ["pass"] * 2
    assert "private tables" in results["nvcc", "static runtime, leaking"]["detail"]
    assert "cuGetExportTable 801" in trace.read_text()
    line = line_of(ROOT / "tests/gpu/programs/runtime_steps.cu", "// guilty")
    named = results["nvcc", "shared runtime, leaking"]["data"]["named"]
    assert named == [["leak", 4 << 20, "runtime_steps.cu", line]]


def test_a_slow_release_is_waited_for_and_recorded(lab):
    words = ["--simulated", "--only", "pinned:SIGKILL alone", "--only", "kill:driver SIGKILL"]
    results = accept(lab, *words, CUDASIM_RELEASE_DELAY="500ms")
    assert results["kill", "driver SIGKILL"]["status"] == "pass"
    seen = results["pinned", "SIGKILL alone"]["data"]
    assert seen["pinned_bytes"] >= 1 << 30 and seen["seconds_to_memory"] >= 0.5
    assert (seen["before"]["proc"]["has_mappings"], seen["proc"][-1]["state"]) == (True, "Z")
    shown = [(one["taken_mib"], one["lists_job"]) for one in seen["nvml"]]
    assert (shown[0], shown[-1]) == ((512 + 128, True), (0, False))


def test_memory_that_is_only_slow_to_return_is_not_said_to_be_kept(lab):
    code = """
        from machine import *
        from survey import survey
        with Machine(Path(sys.argv[1]), SIMULATED_GPUS) as machine:
            survey(machine)
            job = machine.start(program("holder", MIB, 0), shim=False)
            job.report(); job.end(signal.SIGKILL)
            print(machine.stays())
    """
    settings = {"PYTHONPATH": MODULES, "CUDASIM_RELEASE_DELAY": "1s"}
    assert lab.run([*lab.script(code), BUILD], shim=False, **settings).stdout == "False\n"
