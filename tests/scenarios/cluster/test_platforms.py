"""Platforms that tell less than Linux does: real gVisor, and WSL2's lack of device files."""

import json
import signal

import pytest
from lab import BUILD, CUDACLEAN, MIB, SHIM, alive, wait_until

FORKS = """
    import gpu, os
    gpu.start(); gpu.alloc(1 << 20)
    for _ in range(3):
        os.fork() or os._exit(0)
        os.wait()
    gpu.say("ready"); input()
"""


def test_with_no_device_files_the_shim_says_so_once_and_the_tools_do_not_guess(lab):
    (lab.folder / "wsl").mkdir()
    (lab.folder / "wsl/dxg").touch()
    wsl = {"CUDACLEAN_DEVICE_DIR": lab.folder / "wsl", "CUDASIM_NVML": "no-process-memory"}
    job = lab.start(lab.script(FORKS), **wsl)
    assert job.line() == "ready"
    (message,) = job.messages().splitlines()
    assert "WSL2" in message and "forked children may keep" in message

    seen = lab.inspect(**wsl)
    assert [process["live_bytes"] for process in seen["processes"]] == [MIB]
    assert ["holders are unknown" in problem["message"] for problem in seen["problems"]] == [True]
    assert lab.cudaclean("reap", "--yes", **wsl).returncode == 2
    assert "cudaclean_gpu_abandoned_bytes{" not in lab.cudaclean("metrics", **wsl).stdout


LAUNCHER = """
    import multiprocessing, os, signal, sys, time
    def work(ready):
        import gpu
        gpu.start(); gpu.alloc(8 << 20)
        if sys.argv[1:] == ["other-user"]:
            os.setuid(65534)
        gpu.say(os.getpid()); ready.send(1); time.sleep(600)
    if __name__ == "__main__":
        ours, theirs = multiprocessing.Pipe()
        multiprocessing.get_context("spawn").Process(target=work, args=(theirs,)).start()
        ours.recv()
        os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.root
def test_an_exit_code_that_we_may_not_read_is_not_success(lab):
    """The test does not reap the launcher, and Linux shows another user 0 for its status."""
    job = lab.start([*lab.script(LAUNCHER), "other-user"])
    worker = int(job.line())
    wait_until(lambda: not alive(worker))
    assert job.end() == -signal.SIGKILL


def in_gvisor(lab, code):
    """Runs the code as the sandbox's first process, and returns what it prints and says.

    This gVisor lacks the locks that the simulator needs, so the driver is the benchmarks' own.
    """
    prelude = f"""
    import json, os, subprocess, sys, time
    from subprocess import PIPE, Popen
    SHIM = dict(os.environ, LD_PRELOAD="{SHIM}")
    def alive(pid):
        return ") Z " not in open(f"/proc/{{pid}}/stat").read()
    def ends(pid, seconds):
        deadline = time.monotonic() + seconds
        while alive(pid) and time.monotonic() < deadline:
            time.sleep(0.05)
        return not alive(pid)
    def cudaclean(*words):
        return json.loads(subprocess.run(["{CUDACLEAN}", *words, "--json"], stdout=PIPE).stdout)
    """
    runsc = ["runsc", "--network=none", "--ignore-cgroups", f"--root={lab.folder}/runsc"]
    result = lab.run(
        [*runsc, "do", *lab.script(prelude + code)],
        timeout=200,
        shim=False,
        LD_LIBRARY_PATH=BUILD / "bench",
    )
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout), result.stderr


@pytest.mark.root
def test_under_gvisor_a_killed_launcher_is_not_taken_for_one_that_succeeded(lab):
    code = f"""
    def worker_ends(env, seconds):
        launcher = Popen({lab.script(LAUNCHER)}, stdout=PIPE, env=env)
        running.append(launcher)  # it stays a zombie
        return ends(int(launcher.stdout.readline()), seconds)
    running = []
    print(json.dumps([worker_ends(None, 1), worker_ends(SHIM, 30)]))
    """
    ended, messages = in_gvisor(lab, code)
    assert ended == [False, True]
    assert messages.count("was killed") == 1


@pytest.mark.root
def test_under_gvisor_a_rank_that_runs_a_job_under_nohup_does_not_take_it_along(lab):
    job = lab.script("import gpu, os, time; gpu.start(); gpu.say(os.getpid()); time.sleep(600)")
    rank = lab.script(f"import subprocess; subprocess.run(['nohup', *{job}])")
    launcher = lab.script(f"""
        import os, subprocess
        elastic = dict(TORCHELASTIC_RUN_ID="none", TORCHELASTIC_RESTART_COUNT="0")
        subprocess.run({rank}, env=dict(os.environ, **elastic))
    """)
    code = f"""
    launcher = Popen({launcher}, stdout=PIPE, env=SHIM)
    job = int(launcher.stdout.readline())
    launcher.kill(); launcher.wait()
    print(json.dumps(ends(job, 2)))
    """
    assert in_gvisor(lab, code)[0] is False


@pytest.mark.root
def test_under_gvisor_a_forked_holder_is_unsure_and_can_be_named(lab):
    trainer = lab.script("""
        import gpu, mmap, os, time
        def map_device(name):
            device = os.open(f"{os.environ['CUDASIM_DIR']}/{name}", os.O_RDWR)
            os.truncate(device, 2 << 20)
            return mmap.mmap(device, 2 << 20)
        context, unified = map_device("nvidia0"), map_device("nvidia-uvm")
        unified.madvise(mmap.MADV_DONTFORK)
        os.fork() or gpu.say(os.getpid())
        time.sleep(600)
    """)
    code = f"""
    trainer = Popen({trainer}, stdout=PIPE)
    worker = trainer.stdout.readline().decode().strip()
    before = cudaclean("inspect")
    trainer.kill(); trainer.wait()
    after, unasked = cudaclean("inspect"), cudaclean("reap", "--yes")
    print(json.dumps([before, after, unasked, cudaclean("reap", "--yes", "--pid", worker)]))
    """
    (before, after, unasked, named), _ = in_gvisor(lab, code)
    assert [holder["verdict"] for holder in before["holders"]] == ["in-use", "in-use"]
    assert [holder["verdict"] for holder in after["holders"]] == ["unsure"]
    assert sum("gVisor" in problem["message"] for problem in after["problems"]) == 1
    assert unasked["holders"] == []
    assert [holder["outcome"] for holder in named["holders"]] == ["killed"]


LEAKS = "import gpu; gpu.start(); gpu.alloc(1 << 20); gpu.say('ready'); input()"


@pytest.mark.root
def test_under_gvisor_run_works_in_a_session_of_its_own(lab):
    """There the keeper's setsid() could freeze the whole sandbox."""
    code = f"""
    ids = "import os; print(os.getpgrp(), os.getsid(0), os.getsid(os.getppid()))"
    run = ["{CUDACLEAN}", "run", sys.executable, "-c", ids]
    job = Popen(run, stdout=PIPE, start_new_session=True)
    print(json.dumps([int(word) == job.pid for word in job.communicate()[0].split()]))
    """
    assert in_gvisor(lab, code)[0] == [True, True, False]


@pytest.mark.root
def test_under_gvisor_a_living_jobs_ledger_is_its_own(lab):
    code = f"""
    job = Popen({lab.script(LEAKS)}, stdin=PIPE, stdout=PIPE, env=SHIM)
    job.stdout.readline()
    before = cudaclean("inspect", "--all")
    job.kill(); job.wait()
    print(json.dumps([*before["processes"], *cudaclean("inspect", "--all")["processes"]]))
    """
    seen = [(entry["state"], entry["foreign_namespace"]) for entry in in_gvisor(lab, code)[0]]
    assert seen == [("running", False), ("killed", False)]


@pytest.mark.root
def test_under_gvisor_check_finds_a_leak(lab):
    code = f"""
    check = ["{CUDACLEAN}", "check", "--json", "--", *{lab.script(LEAKS)}]
    sys.stdout.buffer.write(subprocess.run(check, input=b"\\n", stdout=PIPE).stdout)
    """
    report, _ = in_gvisor(lab, code)
    assert [(found["kind"], found["bytes"]) for found in report["findings"]] == [("leak", MIB)]
