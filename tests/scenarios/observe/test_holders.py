"""Holders, their verdicts and `reap`. Unless a test says so, the jobs have no shim."""

import fcntl
import json
import os
import shutil
import signal
import struct
import subprocess
from pathlib import Path

import pytest
from lab import CONTEXT, INSPECT, MIB, alive, program, wait_until

TRAINER = """
    import gpu, os, signal, sys, time
    gpu.start({device}); gpu.alloc(64 << 20)
    for _ in range({workers}):
        if os.fork() == 0:
            {in_worker}
            gpu.say(os.getpid())
            time.sleep(600)
    input()
"""
HEALTHY = "import gpu; gpu.start(); gpu.alloc(8 << 20); gpu.say('ready'); input()"


def killed_trainer(lab, workers=2, in_worker="pass", device=0, **settings):
    """Returns the PIDs of the workers that it leaves."""
    script = lab.script(TRAINER.format(workers=workers, in_worker=in_worker, device=device))
    job = lab.start(script, **{"shim": False, **settings})
    pids = sorted(int(job.line()) for _ in range(workers))
    job.end(signal.SIGKILL)
    return pids


def healthy_job(lab, argv=None, **settings):
    job = lab.start(argv or lab.script(HEALTHY), **{"shim": False, **settings})
    assert job.line() == "ready"
    return job


def verdicts(lab, **settings):
    return {holder["pid"]: holder["verdict"] for holder in lab.inspect(**settings)["holders"]}


def reap(lab, *words, status=0, **settings):
    result = lab.cudaclean("reap", "--json", *words, **settings)
    assert result.returncode == status, result.stderr
    return json.loads(result.stdout)


@pytest.mark.parametrize("nvml", [None, "hide-dead", "no-process-memory", "pid-offset:5000000"])
def test_the_living_holders_are_named_and_reaped(lab, nvml):
    bystander = healthy_job(lab)
    workers = killed_trainer(lab)
    assert lab.sim.used() == 72 * MIB
    expected = {bystander.pid: "in-use", **dict.fromkeys(workers, "abandoned")}
    assert verdicts(lab, CUDASIM_NVML=nvml) == expected

    dry = lab.cudaclean("reap", CUDASIM_NVML=nvml)
    assert (dry.returncode, "dry run" in dry.stdout) == (0, True)
    assert all(map(alive, workers))

    done = reap(lab, "--yes", CUDASIM_NVML=nvml)
    assert [(h["pid"], h["outcome"]) for h in done["holders"]] == [
        (pid, "killed") for pid in workers
    ]
    assert (done["freed_bytes"], lab.sim.used()) == (64 * MIB + CONTEXT, 8 * MIB)
    assert bystander.poll() is None


def test_workers_of_a_living_trainer_are_in_use(lab):
    killed_trainer(lab, workers=1)  # so that there is ownerless memory to be blamed on them
    job = lab.start(lab.script(TRAINER.format(workers=1, in_worker="pass", device=0)), shim=False)
    worker = int(job.line())
    seen = verdicts(lab)
    assert (seen[job.pid], seen[worker]) == ("in-use", "in-use")


def test_bytes_that_no_ledger_explains_are_shown(lab):
    healthy_job(lab, shim=True)
    killed_trainer(lab)
    gpu = lab.inspect()["gpus"][0]
    figures = [
        gpu[f"{name}_bytes"] // MIB for name in ("used", "ledger", "unexplained", "abandoned")
    ]
    assert figures == [108, 8, 100, 80]
    assert "108.0 MiB used" in lab.cudaclean("inspect").stdout


# Each leaves a forked process that has CUDA's files and keeps no memory.
INNOCENT = {
    "its parent only probed": "probe(); os.fork() and sys.exit()",
    "its parent probed and asked NVML": "nvml(); probe(); os.fork() and sys.exit()",
    "it probed after its parent left": "os.fork() and sys.exit(); probe()",
    "it probed while its parent lives": "os.fork() and os.wait(); probe()",
    "its parent gave its context back": "gpu.start(); gpu.cuda.cuDevicePrimaryCtxRelease_v2(0)\n"
    "os.fork() and sys.exit()",
}


@pytest.mark.parametrize("neighbour", ["none", "another container", "another killed job"])
@pytest.mark.parametrize("case", INNOCENT)
def test_memory_that_no_one_owns_proves_no_one_abandoned(lab, case, neighbour):
    lines = [
        "import ctypes, gpu, os, sys, time",
        "def probe(): gpu.must(gpu.cuda.cuInit(0))",
        "def nvml(): gpu.must(ctypes.CDLL('libnvidia-ml.so.1').nvmlInit_v2())",
        INNOCENT[case],
        "gpu.say(os.getpid()); time.sleep(600)",
    ]
    job = lab.start(lab.script("\n".join(lines)), shim=False)
    innocent = int(job.line())
    if "lives" not in case:
        job.end()
    guilty = killed_trainer(lab, 1) if neighbour == "another killed job" else []
    unowned = {"CUDASIM_UNOWNED_BYTES": 500 * MIB if neighbour == "another container" else None}
    seen = verdicts(lab, **unowned)
    assert seen[innocent] in (["in-use"] if "lives" in case else ["in-use", "unsure"])
    assert [holder["pid"] for holder in reap(lab, "--yes", **unowned)["holders"]] == guilty
    assert alive(innocent)


def test_what_nvml_gives_to_no_one_is_only_a_bound(lab):
    killed_trainer(lab, 1)
    unowned = {"CUDASIM_UNOWNED_BYTES": 500 * MIB}
    assert "On GPU 0, 80.0 MiB is abandoned" in lab.cudaclean("inspect", **unowned).stdout
    shown = lab.cudaclean("inspect", CUDASIM_NVML="hide-dead", **unowned).stdout
    assert "On GPU 0, up to 580.0 MiB is abandoned" in shown


def test_nvmls_files_do_not_make_a_worker_a_holder_of_every_gpu(lab):
    nvml = "\n    import ctypes; ctypes.CDLL('libnvidia-ml.so.1').nvmlInit_v2()"
    job = lab.start(
        lab.script(nvml + TRAINER.format(workers=1, in_worker="", device=0)), shim=False
    )
    worker = int(job.line())
    job.end(signal.SIGKILL)
    assert "nvidia1" in str(lab.inspect()["holders"][0]["devices"])
    assert reap(lab, "--gpu", 1, "--yes")["holders"] == []
    assert [holder["pid"] for holder in reap(lab, "--gpu", 0)["holders"]] == [worker]


@pytest.mark.parametrize("where", ["reaped", "zombie", "container"])
def test_a_dead_process_is_not_running_though_a_child_keeps_its_address_space(lab, where):
    init = ["sh", "-c", '"$@"; sleep 600', "sh"]
    container = ["unshare", "-rpf", "--mount-proc", "--kill-child", *init]
    job = healthy_job(lab, [*container * (where == "container"), program("state_d")], shim=True)
    (process,) = lab.inspect()["processes"]
    assert process["state"] == "running"
    wait_until(lambda: len(lab.inspect()["holders"]) == 2)
    os.kill(process["pid"], signal.SIGKILL)
    wait_until(lambda: not alive(process["pid"]))
    if where == "reaped":
        job.end()
    with open(process["ledger"], "rb") as ledger, pytest.raises(BlockingIOError):
        fcntl.lockf(ledger, fcntl.LOCK_SH | fcntl.LOCK_NB)
    for words in [[]] if where == "container" else [[], ["--ledgers-only"]]:
        assert [entry["state"] for entry in lab.inspect("--all", *words)["processes"]] == ["killed"]


@pytest.mark.parametrize("name", ["cudaclean-oom", "cudaclean-probe", "job-keeper"])
@pytest.mark.parametrize("closes", ["pass", "os.closerange(3, 100)"])
def test_a_holder_cannot_hide_behind_the_name_of_a_helper(lab, name, closes):
    workers = killed_trainer(lab, 1, f"{closes}; open('/proc/self/comm', 'w').write('{name}')")
    assert [holder["pid"] for holder in reap(lab, "--yes")["holders"]] == workers
    assert lab.sim.used() == 0


def test_a_worker_that_only_maps_the_device_is_a_holder(lab):
    (worker,) = killed_trainer(lab, 1, "os.closerange(3, 100)")
    (holder,) = lab.inspect()["holders"]
    assert (holder["pid"], lab.sim.used()) == (worker, 64 * MIB)
    assert "it only maps the device files" in holder["evidence"]


def test_gpu_limits_the_reaping(lab):
    on_first, on_second = killed_trainer(lab, 1), killed_trainer(lab, 1, device=1)
    assert [h["pid"] for h in reap(lab, "--gpu", lab.sim.uuid(0)[:12])["holders"]] == on_first
    assert [h["pid"] for h in reap(lab, "--gpu", 1, "--yes")["holders"]] == on_second
    assert (lab.sim.used(0), lab.sim.used(1)) == (64 * MIB, 0)
    assert lab.cudaclean("reap", "--gpu", 7).returncode == 2


@pytest.mark.parametrize(
    "detach", ["os.setsid()", "os.setpgid(0, 0)", "os.setsid(); os.fork() and os._exit(0)"]
)
def test_a_detached_heir_is_left_unless_named(lab, detach):
    (daemon,) = killed_trainer(lab, 1, detach)
    wait_until(lambda: verdicts(lab) == {daemon: "unsure"})
    assert reap(lab, "--yes")["holders"] == []
    assert alive(daemon)
    reap(lab, "--yes", "--pid", daemon)
    assert not alive(daemon)


@pytest.mark.parametrize(
    ("in_worker", "verdict"),
    [("pass", "abandoned"), ("os.setsid(); os.fork() and os._exit(0)", "unsure")],
)
def test_a_daemon_in_a_container_is_told_from_a_worker(lab, in_worker, verdict):
    script = lab.script(TRAINER.format(workers=1, in_worker=in_worker, device=0))
    init = ["sh", "-c", 'setsid "$@"; sleep 600', "sh"]
    container = ["unshare", "-rpf", "--mount-proc", "--kill-child", *init]
    lab.start([*container, *script], CUDACLEAN_FORK="keep", CUDACLEAN_ORPHANS="report").line()
    os.kill(lab.inspect()["processes"][0]["pid"], signal.SIGKILL)
    wait_until(lambda: list(verdicts(lab).values()) == [verdict])


def test_without_nvml_only_a_ledger_is_proof(lab):
    broken = {"CUDASIM_FAULTS": "nvmlInit=error:9"}
    (bare,) = killed_trainer(lab, 1)
    (traced,) = killed_trainer(lab, 1, shim=True, CUDACLEAN_FORK="keep", CUDACLEAN_ORPHANS="report")
    assert verdicts(lab, **broken) == {bare: "unsure", traced: "abandoned"}
    assert reap(lab, "--yes", **broken)["freed_bytes"] == 64 * MIB
    assert (alive(bare), alive(traced)) == (True, False)


def test_nvmls_files_in_a_guarded_child_are_not_taken_for_cudas(lab):
    code = "import ctypes; ctypes.CDLL('libnvidia-ml.so.1').nvmlInit_v2()"
    trainer = TRAINER.format(workers=1, in_worker="pass", device=0)
    job = lab.start(lab.script(f"\n    {code}{trainer}"), CUDACLEAN_ORPHANS="report")
    worker = int(job.line())
    job.end(signal.SIGKILL)
    assert (lab.sim.used(), lab.inspect()["findings"]) == (0, [])
    assert verdicts(lab)[worker] != "abandoned"


def test_spawned_workers_of_a_killed_launcher_are_reaped(lab):
    code = """
        import gpu, multiprocessing, os, time
        def work():
            gpu.start(); gpu.alloc(8 << 20); gpu.say(os.getpid()); time.sleep(600)
        if __name__ == "__main__":
            multiprocessing.get_context("spawn").Process(target=work).start()
    """
    job = lab.start(lab.script(code), shim=False)
    worker = int(job.line())
    assert verdicts(lab) == {worker: "in-use"}
    job.end(signal.SIGKILL)
    assert [holder["pid"] for holder in reap(lab, "--yes")["holders"]] == [worker]
    assert lab.sim.used() == 0


def test_a_process_whose_main_thread_ended_is_a_holder(lab):
    job = healthy_job(lab, [program("main_thread_leaves")])
    wait_until(lambda: b") Z " in Path(f"/proc/{job.pid}/stat").read_bytes())
    assert os.listdir(f"/proc/{job.pid}/fd") == []
    (holder,) = lab.inspect()["holders"]
    assert (holder["pid"], holder["command"]) == (job.pid, program("main_thread_leaves"))
    assert reap(lab, "--yes", "--pid", job.pid)["freed_bytes"] == 8 * MIB + CONTEXT


def test_a_hung_nvml_is_given_up_on(lab):
    job = healthy_job(lab)
    seen = lab.inspect(CUDASIM_FAULTS="nvmlDeviceGetName=hang", CUDACLEAN_NVML_TIMEOUT="2s")
    assert [holder["pid"] for holder in seen["holders"]] == [job.pid]
    assert "no signal will help" in seen["problems"][0]["message"]


def test_a_stray_context_is_found_with_its_stack(lab):
    code = "import gpu; {} gpu.start(1); gpu.alloc(64 << 20); gpu.say('ready'); input()"
    healthy_job(lab, lab.script(code.format("")), shim=True)
    healthy_job(lab, lab.script(code.format("gpu.start(0); gpu.alloc(32 << 20);")), shim=True)
    rank = healthy_job(lab, lab.script(code.format("gpu.start(0);")), shim=True)
    (finding,) = lab.inspect()["findings"]
    assert (finding["kind"], finding["pid"]) == ("stray-context", rank.pid)
    assert lab.sim.uuid(0) in finding["message"]
    assert any(frame["function"] == "ffi_call" for frame in finding["stack"])


def named(lab, name):
    """A holder whose program has this name."""
    return healthy_job(lab, [shutil.copy(program("two_sites"), lab.folder / name)])


@pytest.mark.parametrize("name", ["Xorg", "nvidia-persistenced", "nvidia-cuda-mps-server"])
def test_shared_services_are_protected(lab, name):
    service = named(lab, name)
    assert verdicts(lab) == {service.pid: "protected"}
    reap(lab, "--yes", "--pid", service.pid, status=2)
    assert service.poll() is None


def test_an_mps_client_is_refused_with_the_safe_command(lab):
    server = named(lab, "nvidia-cuda-mps-server")
    client = healthy_job(lab, CUDA_MPS_PIPE_DIRECTORY=lab.folder)
    result = lab.cudaclean("reap", "--yes", "--pid", client.pid)
    assert result.returncode == 2
    assert f"terminate_client {server.pid} {client.pid}" in result.stderr
    assert client.poll() is None


def test_a_pid_that_is_no_holder_or_is_in_use_is_refused(lab):
    for job in (lab.start(["sleep", "600"], shim=False), healthy_job(lab)):
        assert len(reap(lab, "--yes", "--pid", job.pid, status=2)["refused"]) == 1
        assert job.poll() is None


def test_a_forged_ledger_gets_no_one_signalled(lab):
    victim = healthy_job(lab)
    donor = healthy_job(lab, shim=True)
    donor.end(signal.SIGKILL)
    (path,) = lab.ledgers.iterdir()
    fields = Path(f"/proc/{victim.pid}/stat").read_text().rpartition(") ")[2].split()
    forged = bytearray(path.read_bytes())
    struct.pack_into("QQi", forged, 64, int(fields[19]), int(fields[25]), victim.pid)
    struct.pack_into("iIQQ", forged, 1200, 4000000, 1, 1, 1)  # its launcher is lost
    struct.pack_into("I", forged, 1224, 0)  # no lock tells whether it lives
    path.write_bytes(forged)
    assert [(p["pid"], p["state"]) for p in lab.inspect()["processes"]] == [(victim.pid, "running")]
    assert reap(lab, "--yes")["holders"] == []
    assert victim.poll() is None


def test_hostile_names_reach_no_terminal(lab):
    name = b"a) Z 1\n\x1b]0;x\x07\x9b\xff\xe2\x80\xae"
    job = healthy_job(
        lab, [shutil.copy(program("two_sites"), lab.folder / os.fsdecode(name))], shim=True
    )
    for words in (["inspect"], ["inspect", "--pid", job.pid], ["inspect", "--json"]):
        shown = lab.cudaclean(*words).stdout
        assert str(job.pid) in shown
        assert shown.isascii() and shown.replace("\n", "").isprintable()


def test_user_and_slurm_job_are_shown(lab):
    healthy_job(lab, SLURM_JOB_ID=4711)
    (holder,) = lab.inspect()["holders"]
    user = subprocess.check_output(["id", "-un"], text=True).strip()
    assert (holder["user"], holder["slurm_job"]) == (user, "4711")


def test_processes_that_vanish_mid_scan_do_no_harm(lab):
    job = healthy_job(lab)
    lab.start(["sh", "-c", "for _ in $(seq 100000); do /bin/true; done"], shim=False)
    assert all(verdicts(lab) == {job.pid: "in-use"} for _ in range(20))


def test_without_proc_it_says_so_and_signals_nothing(lab):
    workers = killed_trainer(lab)
    hide = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs none /proc && exec "$@"', "sh"]
    result = lab.run([*hide, INSPECT.with_name("cudaclean"), "reap", "--yes"], shim=False)
    assert (result.returncode, "/proc: it cannot be read" in result.stderr) == (2, True)
    assert all(map(alive, workers))


def test_it_says_what_it_was_not_allowed_to_see(lab):
    job = healthy_job(lab)
    # Another user namespace has no rights over our processes, just as another user has none.
    result = lab.run(["unshare", "-U", INSPECT], shim=False)
    assert (result.returncode, "not allowed to look into" in result.stdout) == (0, True)
    (row,) = [line.split() for line in result.stdout.splitlines() if f" {job.pid} " in line]
    assert (row[2:4], row[7]) == (["24.0", "MiB"], "unknown")
