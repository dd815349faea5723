import json
import os
import re
import signal

import pytest
from lab import CONTEXT, CUDACLEAN, GIB, MIB, ROOM, alive

FULL = ROOM - CONTEXT  # leaves room for another context, and no more
HOLDER = """
    import sys, gpu
    gpu.start(int(sys.argv[1])); gpu.alloc(int(sys.argv[2])); gpu.say("ready"); input()
"""
TRAINER = """
    import os, time, gpu
    gpu.start(1); gpu.alloc(1000 << 20)
    if os.fork() == 0:
        gpu.say(os.getpid()); time.sleep(600)
    input()
"""


def hold(lab, gpu, size):
    job = lab.start([*lab.script(HOLDER), gpu, size], shim=False)
    job.line()
    return job


def a_job_works(lab, gpu):
    code = f"import gpu; gpu.start({gpu}); gpu.alloc(2 << 20)"
    return lab.run(lab.script(code), shim=False).returncode == 0


def parse(result):
    report = json.loads(result.stdout)
    assert result.returncode == (1 if report["findings"] else 0)
    assert report["healthy"] == (not report["findings"])
    return report


def doctor(lab, *words, **settings):
    return parse(lab.cudaclean("doctor", "--json", *words, **settings))


def causes(report):
    return [
        (found["cause"], found["gpu"] and found["gpu"]["index"]) for found in report["findings"]
    ]


@pytest.mark.parametrize("shim", [False, True])
def test_healthy_gpus_are_tried_and_left_as_they_were(lab, shim):
    job = hold(lab, 0, 100 * MIB)
    report = doctor(lab, shim=shim)
    assert causes(report) == []
    tried = [(gpu["uuid"], gpu["probe"]["status"]) for gpu in report["gpus"]]
    assert tried == [(lab.sim.uuid(0), "worked"), (lab.sim.uuid(1), "worked")]
    assert lab.sim.used_by_pid() == {job.pid: 100 * MIB}
    assert "Nothing is wrong" in lab.cudaclean("doctor").stdout


@pytest.mark.parametrize(
    ("condition", "cause", "fix"),
    [
        ({"bar1_full": True}, "bar1-full", "fewer processes"),
        ({"compute_mode": "prohibited"}, "compute-mode", "-i 1 -c DEFAULT"),
        ({"health": "needs-reset"}, "needs-reset", "--gpu-reset -i 1"),
        ({"health": "lost"}, "needs-reset", "--gpu-reset -i 1"),
    ],
)
def test_an_empty_gpu_that_refuses_work(lab, condition, cause, fix):
    lab.sim.set_condition(1, **condition)
    assert lab.sim.used() == 0 and not a_job_works(lab, 1)
    # CUDA's order is not NVML's here.
    report = doctor(lab, CUDA_VISIBLE_DEVICES="1,0")
    assert causes(report) == [(cause, 1)]
    assert report["findings"][0]["gpu"]["uuid"] == lab.sim.uuid(1)
    assert [gpu["probe"]["call"] for gpu in report["gpus"]] == [None, "cuDevicePrimaryCtxRetain"]
    shown = lab.cudaclean("doctor").stdout.partition("GPU 1")[2]
    assert "cuDevicePrimaryCtxRetain gave CUDA_ERROR_" in shown and cause in shown and fix in shown


def test_a_pending_remapping_hinders_no_job_and_hides_no_cause(lab):
    lab.sim.set_condition(1, health="remap-pending")
    assert a_job_works(lab, 1)
    assert causes(doctor(lab)) == [("needs-reset", 1)]
    hold(lab, 1, FULL)
    assert causes(doctor(lab)) == [("held-by-others", 1), ("needs-reset", 1)]


@pytest.mark.parametrize(
    ("error", "expected"),
    [(16, [("needs-reset", 1)]), (15, [("needs-reset", 1)]), (3, [])],
    ids=["reset-required", "lost", "not-supported"],
)
def test_an_error_from_the_query_of_remapped_rows(lab, error, expected):
    report = doctor(lab, CUDASIM_FAULTS=f"nvmlDeviceGetRemappedRows=error:{error}#1")
    assert causes(report) == expected
    assert report["gpus"][1]["total_bytes"] == GIB


def test_a_crash_is_seen_though_sigchld_is_ignored(lab):
    popen = {"preexec_fn": lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN)}
    report = doctor(lab, popen=popen, CUDASIM_FAULTS="cuMemAlloc=crash#1")
    assert [gpu["probe"]["status"] for gpu in report["gpus"]] == ["worked", "crashed"]


def test_exclusive_mode_matters_only_once_the_gpu_is_taken(lab):
    lab.sim.set_condition(0, compute_mode="exclusive-process")
    assert causes(doctor(lab)) == []
    job = hold(lab, 0, 2 * MIB)
    assert not a_job_works(lab, 0)
    report = doctor(lab)
    assert causes(report) == [("compute-mode", 0)]
    assert report["findings"][0]["pids"] == [job.pid]


def test_a_gpu_that_a_living_job_fills(lab):
    job = hold(lab, 1, FULL)
    report = doctor(lab)
    assert causes(report) == [("held-by-others", 1)]
    assert report["gpus"][1]["probe"]["call"] == "cuMemAlloc"
    assert report["findings"][0]["pids"] == [job.pid]
    assert "reap" not in report["findings"][0]["fix"] and alive(job.pid)


def monitors(lab, count):
    code = "import ctypes; ctypes.CDLL('libnvidia-ml.so.1').nvmlInit_v2(); input('ready\\n')"
    for _ in range(count):
        lab.start(lab.script(code), shim=False).line()


def test_those_who_have_the_memory_are_named_and_not_the_monitors(lab):
    monitors(lab, 5)
    jobs = [hold(lab, 1, size * MIB) for size in (1, 2, 3, 4, 900)]
    assert len(lab.inspect()["holders"]) == 10
    (finding,) = doctor(lab)["findings"]
    assert finding["pids"] == [job.pid for job in reversed(jobs)]
    assert re.search(rf"held by pid {jobs[-1].pid} \([^)]*916.0 MiB\).* 1 more", finding["message"])


@pytest.mark.parametrize("nvml", [None, "pid-offset:5000000"])
def test_an_exclusive_gpu_is_taken_by_its_job_and_not_by_monitors(lab, nvml):
    monitors(lab, 4)
    lab.sim.set_condition(0, compute_mode="exclusive-process")
    job = hold(lab, 0, MIB)
    assert doctor(lab, CUDASIM_NVML=nvml)["findings"][0]["pids"] == [job.pid]


def test_a_small_job_is_not_blamed_for_another_containers_memory(lab):
    job = hold(lab, 0, MIB)
    (finding,) = doctor(lab, CUDASIM_UNOWNED_BYTES=970 * MIB)["findings"]
    assert f"cannot be seen from here, and by pid {job.pid}" in finding["message"]


def test_the_fix_for_an_abandoned_holder_cures_the_gpu(lab):
    job = lab.start(lab.script(TRAINER), shim=False)
    worker = int(job.line())
    job.end(signal.SIGKILL)
    assert not a_job_works(lab, 1)
    report = doctor(lab)
    assert causes(report) == [("abandoned", 1)]
    assert report["findings"][0]["pids"] == [worker] and alive(worker)
    assert lab.cudaclean(*report["findings"][0]["fix"].split()[1:]).returncode == 0
    assert causes(doctor(lab)) == [] and a_job_works(lab, 1)


@pytest.mark.parametrize(
    ("faults", "expected", "call"),
    [
        ("nvmlInit=hang", ("hung-driver", None), "NVML"),
        ("cuInit=hang", ("hung-driver", None), "cuInit"),
        ("cuMemAlloc=hang#0", ("hung-driver", 0), "cuMemAlloc"),
    ],
)
def test_a_call_that_never_returns(lab, faults, expected, call):
    report = doctor(lab, "--timeout", "2s", CUDASIM_FAULTS=faults)
    assert causes(report) == [expected]
    (finding,) = report["findings"]
    assert call in finding["message"]
    assert "no signal will help" in finding["fix"] and "--gpu-reset" in finding["fix"]
    assert "doctor" not in json.dumps(report["problems"])
    assert lab.inspect()["holders"] == []


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"CUDASIM_FAULTS": "cuInit=error:803,nvmlInit=error:18"}, "version-mismatch"),
        ({"CUDASIM_FAULTS": "cuInit=error:804"}, "version-mismatch"),
        ({"CUDASIM_FAULTS": "cuInit=error:34"}, "no-driver"),
        ({"CUDASIM_FAULTS": "cuInit=crash"}, "unknown"),
        ({"CUDASIM_DIR": None}, "no-driver"),
        ({"CUDA_VISIBLE_DEVICES": ""}, "no-gpu"),
    ],
)
def test_a_driver_that_does_not_start(lab, settings, cause):
    report = doctor(lab, **settings)
    assert causes(report) == [(cause, None)]
    assert report["start"]["call"] == "cuInit"


def libraries(lab, *working):
    """A library path with unloadable files, so that an installed driver is never reached."""
    folder = lab.folder / "libraries"
    folder.mkdir()
    for library in (lab.sim.libcuda, lab.sim.nvml):
        content = library.read_bytes() if library in working else b""
        (folder / library.name).write_bytes(content)
    return folder


def test_no_driver_is_installed(lab):
    report = doctor(lab, LD_LIBRARY_PATH=libraries(lab))
    assert causes(report) == [("no-driver", None)]
    assert report["start"]["status"] == "no-library"


def test_without_nvml_the_gpus_are_still_tried(lab):
    hold(lab, 1, FULL)
    report = doctor(lab, LD_LIBRARY_PATH=libraries(lab, lab.sim.libcuda))
    assert causes(report) == [("held-by-others", None)]
    assert report["findings"][0]["gpu"]["uuid"] == lab.sim.uuid(1)


@pytest.mark.parametrize(("device", "gpu"), [("nvidiactl", None), ("nvidia1", 1)])
def test_no_permission_on_a_device_file(lab, device, gpu):
    (lab.sim.folder / device).chmod(0)
    # Root is bound by a file's mode once it has no capabilities.
    limits = ["--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []
    report = parse(lab.run(["setpriv", *limits, CUDACLEAN, "doctor", "--json"], shim=False))
    assert causes(report) == [("no-permission", gpu)]
    assert str(lab.sim.folder / device) in report["findings"][0]["message"]


def test_gpus_outside_cuda_visible_devices_are_left_alone(lab):
    lab.sim.set_condition(0, health="remap-pending")
    report = doctor(lab, CUDA_VISIBLE_DEVICES=1)
    assert causes(report) == [] and report["gpus"][0]["probe"] is None


def test_no_escape_reaches_the_terminal(lab):
    shown = lab.cudaclean("doctor", CUDA_VISIBLE_DEVICES="\x1b[2J\nx").stdout
    assert "\x1b" not in shown and "[2J" in shown


@pytest.mark.parametrize("timeout", ["-1", "soon"])
def test_a_bad_timeout_is_2(lab, timeout):
    result = lab.cudaclean("doctor", "--timeout", timeout)
    assert (result.returncode, result.stdout) == (2, "") and "--timeout" in result.stderr


def test_a_timeout_of_0_is_no_limit(lab):
    slow = {"CUDASIM_FAULTS": "nvmlInit=sleep:200"}
    assert lab.cudaclean("doctor", "--timeout", "0", **slow).returncode == 0
    assert lab.inspect(CUDACLEAN_NVML_TIMEOUT="0", **slow)["problems"] == []
