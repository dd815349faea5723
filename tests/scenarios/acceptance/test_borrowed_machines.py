"""GPU acceptance in a container or under gVisor: what cannot work there is not run."""

import json
import shutil
import sys

import pytest
from lab import BUILD, GIB
from test_gpu_acceptance import MODULES, accept, unpacked


def only(*cases):
    return ["--simulated", *(word for case in cases for word in ("--only", case))]


def platform(lab):
    files = unpacked(lab.folder / "acceptance-results/only.tar.gz")
    return json.loads(files["results.json"])["platform"]


def statuses(results):
    return {f"{check}:{name}": row["status"] for (check, name), row in results.items()}


@pytest.mark.parametrize(
    ("settings", "listed"),
    [
        ({"CUDASIM_NVML": "pid-offset:5000000,hide-dead"}, "not by its PID here"),
        ({"CUDASIM_NVML": "no-process-memory"}, "without its memory"),
        ({"CUDASIM_FAULTS": "nvmlDeviceGetComputeRunningProcesses=error:3"}, "not at all"),
    ],
)
def test_no_case_needs_nvmls_list_of_processes(lab, settings, listed):
    words = only("record", "pinned:SIGKILL alone", "holders", "doctor:abandoned workers")
    assert set(statuses(accept(lab, *words, **settings)).values()) == {"answer", "pass"}
    assert platform(lab)["nvml_lists_a_job"].startswith(listed)


@pytest.mark.parametrize(("quirk", "error"), [("host-memory", 3), ("mig-container", 4)])
def test_where_nvml_cannot_tell_the_memory_only_the_cases_that_measure_it_are_left_out(
    lab, quirk, error
):
    results = accept(
        lab,
        "--simulated",
        "--part",
        "questions",
        "--part",
        "cleanup",
        CUDASIM_NVML=quirk,
    )
    ran = {check for (check, _), row in results.items() if row["status"] != "not-run"}
    assert ran == {"record", "lookup", "forked_child", "limit", "holders", "doctor", "graph"}
    assert f"gave error {error}" in results["kill", "driver SIGKILL"]["detail"]
    assert results["limit", "managed"]["status"] == "pass"


def test_with_no_pytorch_and_no_nvcc_their_cases_are_not_run(lab):
    """On the lab's GPU, as on hardware, PyTorch is looked for in the runner's own Python."""
    tools = lab.folder / "tools"
    tools.mkdir()
    for name in ("bash", "dirname", "env", "realpath"):
        (tools / name).symlink_to(shutil.which(name))
    words = only("pin_memory", "verdicts", "nvcc", "graph:torch", "overhead")[1:]
    results = accept(lab, *words, PATH=tools, PYTHON=sys.executable)
    assert set(statuses(results).values()) == {"not-run"}
    for (check, _), row in results.items():
        assert ("nvcc is not on PATH" if check == "nvcc" else "no PyTorch") in row["detail"]


def test_a_refusal_to_pin_is_not_a_failure(lab):
    results = accept(lab, *only("pinned"), CUDASIM_FAULTS="cuMemHostAlloc=error:2@2")
    assert [row["status"] for row in results.values()] == ["not-run"] * 3
    assert all("gave error 2" in row["detail"] for row in results.values())


def test_a_sanitizer_that_refuses_the_device_is_left_out_of_the_comparison(lab):
    stand_in = lab.folder / "compute-sanitizer"
    stand_in.write_text("#!/bin/sh\necho '========= Error: Device not supported.'\n")
    stand_in.chmod(0o755)
    path = f"{lab.folder}:{lab.env()['PATH']}"
    (row,) = accept(lab, *only("leak_gate:leak of 4 MiB"), PATH=path).values()
    assert (row["status"], "does not support this device" in row["detail"]) == ("pass", True)


@pytest.mark.parametrize(
    ("cgroup", "gibs", "pinned"),
    [
        ("0::/", {}, "8"),
        ("0::/", {"./memory.max": 20, "./memory.current": 7}, "3"),
        ("0::/a/b", {"a/memory.max": 9, "a/memory.current": 1, "a/b/memory.max": None}, "2"),
        (
            "4:memory:/hidden",
            {"memory/memory.limit_in_bytes": 6, "memory/memory.usage_in_bytes": 1},
            "1",
        ),
        ("0::/", {"./memory.max": 4, "./memory.current": 1}, "only 3,072 MiB"),
    ],
)
def test_a_quarter_of_the_free_host_memory_is_pinned_at_most(lab, cgroup, gibs, pinned):
    files = {"proc/meminfo": f"MemAvailable: {100 << 20} kB", "proc/self/cgroup": cgroup}
    files.update({f"sys/fs/cgroup/{name}": n * GIB if n else "max" for name, n in gibs.items()})
    for name, text in files.items():
        (lab.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (lab.folder / name).write_text(f"{text}\n")
    code = """
        from pathlib import Path
        from checks.pinned import Unsupported, available_bytes, safe_size
        try:
            print(safe_size(available_bytes(Path.cwd())) >> 30, "GiB")
        except Unsupported as reason:
            print(reason)
    """
    assert lab.run(lab.script(code), shim=False, PYTHONPATH=MODULES).stdout.startswith(f"{pinned} ")


def left_out(lab, change, *cases):
    """Runs the cases with a change to what the survey finds. Returns why each did not pass."""
    runner = lab.script(f"import sys, acceptance, survey; {change}; sys.exit(acceptance.main())")
    words = [*only(*cases), "--build", BUILD, "--json", "results.json"]
    assert lab.run([*runner, *words], shim=False, PYTHONPATH=MODULES).returncode == 0
    rows = json.loads((lab.folder / "results.json").read_text())["results"]
    return {row["name"]: row["detail"] for row in rows if row["status"] != "pass"}


def test_where_a_job_has_no_device_files_the_cases_about_them_are_not_run(lab):
    reasons = left_out(lab, "survey.descriptors = lambda _: []", "mappings", "lookup", "reap")
    assert list(reasons) == ["mappings alone", "forked workers"]
    assert all("no nvidiactl" in reason for reason in reasons.values())


@pytest.mark.root
def test_what_gvisor_lacks_is_found_there_and_its_cases_are_not_run(lab):
    """The simulator cannot run in this gVisor, so the cases run outside with what was found."""
    ask = lab.script("""
        import json, survey
        print(json.dumps({need.value: why for need, why in survey.what_the_kernel_lacks().items()}))
    """)
    assert lab.run(ask, shim=False, PYTHONPATH=MODULES).stdout == "{}\n"
    runsc = ["runsc", "--network=none", "--ignore-cgroups", f"--root={lab.folder}/runsc", "do"]
    found = lab.run(
        [*runsc, "sh", "-c", '"$@"; exit', "sh", *ask], timeout=200, shim=False, PYTHONPATH=MODULES
    )
    why = json.loads(found.stdout)["forks"]

    change = f"survey.what_the_kernel_lacks = lambda: {{survey.Need.FORKS: {why!r}}}"
    assert left_out(lab, change, "holders", "doctor", "reap") == {
        "without a ledger": why,
        "abandoned workers": why,
    }
