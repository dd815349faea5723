"""The logic of scripts/gpu-acceptance.sh, on the simulator."""

import json
import re
import signal

import pytest
from lab import BUILD, ROOT, TORCH_PYTHON, wait_until

SCRIPT = ROOT / "scripts/gpu-acceptance.sh"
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


def test_no_gpu_is_77(lab):
    result = lab.run([SCRIPT], CUDASIM_DIR=None, **SETTINGS)
    assert (result.returncode, result.stdout) == (77, "")
    assert "No usable GPU" in result.stderr


@pytest.mark.parametrize(
    "words", [["--frobnicate"], ["--pack"], ["--only", "nothing"], ["--only", "kill:nothing"]]
)
def test_bad_usage_is_2(lab, words):
    assert lab.run([SCRIPT, "--no-build", *words], **SETTINGS).returncode == 2


def test_every_module_runs_and_the_answers_are_the_simulators(lab):
    results = accept(lab, "--simulated")
    modules = {path.stem for path in (ROOT / "tests/gpu/checks").glob("*.py")}
    assert {check for check, _ in results} == modules
    order = [check for check, _ in results]
    assert (order[:3], order[-1]) == (["record", "mappings", "lookup"], "overhead")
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


def test_a_run_that_is_killed_keeps_its_results_and_logs(lab):
    words = ["--simulated", "--only", "graph:driver", "--only", "lookup", "--out", "out"]
    run = lab.start(
        [SCRIPT, "--no-build", *words],
        CUDASIM_FAULTS="cuStreamCreate=hang",
        TMPDIR=lab.folder,
        **SETTINGS,
    )
    wait_until(lambda: list(lab.folder.glob("out/logs/graph-driver/*.out")))
    run.end(signal.SIGKILL)
    saved = json.loads((lab.folder / "out/results.json").read_text())
    assert (saved["running"], [row["check"] for row in saved["results"]]) == (
        "graph:driver",
        ["lookup"],
    )
    (log,) = lab.folder.glob("out/logs/lookup-*/*.out")
    assert "pointers" in log.read_text()


def test_a_slower_end_shows_in_the_figures(lab):
    words = ["--simulated", "--only", "ending:driver SIGTERM"]
    results = accept(lab, *words, CUDASIM_FAULTS="cuCtxSynchronize=hang")
    under = results["ending", "driver SIGTERM"]["data"]["under"]
    assert under["exit"] > 0.03 and under["release"] == "not-needed"


def recorded(lab, **settings):
    accept(lab, "--simulated", "--only", "record", **settings)
    return lab.folder / "acceptance-results/recording.json"


def compare(lab, file):
    return lab.run([SCRIPT, "--no-build", "--compare", file], **SETTINGS)


def test_a_recording_has_each_stage_and_equals_its_own_driver(lab):
    file = recorded(lab)
    stages = json.loads(file.read_text())["stages"]
    counts = {name: len(stage["descriptors"]) for name, stage in stages.items()}
    assert counts == dict(start=0, nvmlInit=3, cuInit=5, context=6, pinned=6, fork=6, kill=6)
    assert (stages["context"]["threads"], stages["fork"]["threads"]) == (["cuda-EvtHandlr"], [])
    assert stages["kill"]["nvml"]["processes"] == [{"who": "job", "bytes": (256 + 128) << 20}]
    assert all("mr" in mapping["flags"] for mapping in stages["kill"]["mappings"])
    result = compare(lab, file)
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
    results = accept(lab, "--simulated", "--only", "graph", script=script)
    assert results["graph", "driver"]["status"] == "pass"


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
    path = f"{ROOT}/tests/gpu:{ROOT}/tests/simulator"
    shown = lab.run(lab.script(code), shim=False, PYTHONPATH=path).stdout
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
