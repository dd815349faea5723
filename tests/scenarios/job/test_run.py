"""`cudaclean run`: the command's status, its signals, and what is left of it."""

import os
import platform
import shlex
import shutil
import signal
from pathlib import Path

import pytest
from lab import CUDACLEAN, MIB, SHIM, TORCH_PYTHON, alive, wait_until
from programs.run import launcher, rank

AS_PID_1 = ["unshare", "--map-root-user", "--pid", "--fork", "--kill-child"]
PRELOADS = ["sh", "-c", "echo $LD_PRELOAD; grep -c libcudaclean.so /proc/self/maps"]


def start(lab, command, *options, **settings):
    return lab.start([CUDACLEAN, "run", *options, "--", *command], shim=False, **settings)


def children(pid):
    stats = {path.parent.name: path for path in Path("/proc").glob("[0-9]*/stat")}
    found = {}
    for child, path in stats.items():
        try:
            name, _, rest = path.read_text(errors="replace").partition("(")[2].rpartition(") ")
        except OSError:
            continue
        if rest and int(rest.split()[1]) == pid:
            found[name] = int(child)
    return found


@pytest.mark.parametrize(("code", "status"), [("true", 0), ("exit 7", 7), ("kill -PIPE $$", 141)])
def test_passes_on_the_status_and_says_nothing(lab, code, status):
    result = lab.cudaclean("run", "--", "sh", "-c", code)
    assert (result.returncode, result.stdout, result.stderr) == (status, "", "")


@pytest.mark.parametrize(("number", "words"), [(11, "Segmentation fault"), (9, "Killed")])
def test_says_how_the_command_died(lab, number, words):
    result = lab.cudaclean("run", "--", "sh", "-c", f"ulimit -c 0; kill -{number} $$")
    assert result.returncode == 128 + number
    (message,) = result.stderr.splitlines()
    assert message.startswith(f'cudaclean: "sh" died of signal {number}: {words}')


def test_helpers_that_outlive_the_command_are_mentioned_only_if_it_failed(lab):
    helpers = "sleep 600 & sleep 600 & exit "
    healthy = lab.cudaclean("run", "--", "sh", "-c", helpers + "0")
    assert (healthy.returncode, healthy.stderr) == (0, "")
    (message,) = lab.cudaclean("run", "--", "sh", "-c", helpers + "1").stderr.splitlines()
    assert '"sleep 600"' in message and "and 1 more" in message


@pytest.mark.torch
def test_pytorchs_shared_memory_manager_is_not_mentioned(lab):
    code = """
        import torch, torch.multiprocessing
        torch.multiprocessing.set_sharing_strategy("file_system")
        print(torch.zeros(4).share_memory_().is_shared())
    """
    result = lab.cudaclean("run", "--", TORCH_PYTHON, lab.script(code)[1], frameworks=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "True\n", "")


@pytest.mark.parametrize("timeout", ["0", "0s", "1h30m", "01:30:00", "2 hours"])
@pytest.mark.parametrize("command", ["run", "check"])
def test_a_job_within_its_timeout_finishes(lab, command, timeout):
    job = lab.script("import gpu, time; gpu.start(); time.sleep(0.3); gpu.say('finished')")
    result = lab.cudaclean(command, "--timeout", timeout, "--", *job)
    assert result.stdout.startswith("finished\n") and result.returncode == 0


def test_a_command_that_cannot_start(lab):
    (lab.folder / "plain").touch()
    for command, status in [("no-such-command", 127), ("./plain", 126), ("/", 126)]:
        result = lab.cudaclean("run", "--", command)
        assert result.returncode == status
        assert f'cannot run "{command}"' in result.stderr
    assert lab.cudaclean("run").returncode == 2


def test_the_command_inherits_what_it_would_without_run(lab):
    def prepare():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])

    popen = {"preexec_fn": prepare}
    for command in (["grep", "^Sig[BI]", "/proc/self/status"], ["ls", "/proc/self/fd"]):
        plain = lab.run(command, popen=popen, shim=False)
        under = lab.run([CUDACLEAN, "run", "--", *command], popen=popen, shim=False)
        assert (under.returncode, under.stdout) == (0, plain.stdout)


def test_each_job_has_a_tag_of_its_own(lab):
    tags = {lab.cudaclean("run", "printenv", "CUDACLEAN_JOB").stdout.strip() for _ in range(2)}
    assert len(tags) == 2
    assert all(0 < len(tag) < 32 for tag in tags)


def test_other_preloads_are_kept_and_the_shim_is_there_once(lab):
    result = lab.cudaclean("run", "--", *PRELOADS, LD_PRELOAD=f"libm.so.6 {SHIM}:libdl.so.2")
    assert result.stdout.split()[0] == f"libm.so.6:libdl.so.2:{SHIM}"


@pytest.mark.parametrize(
    ("prefix", "libraries"),
    [("usr", "lib64"), ("usr", f"lib/{platform.machine()}-linux-gnu"), ("my env:1", "lib")],
)
def test_finds_the_shim_of_its_install(lab, prefix, libraries):
    root = lab.folder / prefix
    for folder in ("bin", libraries):
        (root / folder).mkdir(parents=True)
    command = [shutil.copy(CUDACLEAN, root / "bin"), "run", "--", *PRELOADS]
    missing = lab.run(command, shim=False)
    assert missing.returncode == 2
    assert "CUDACLEAN_LIBRARY" in missing.stderr
    assert lab.run(command, shim=False, CUDACLEAN_LIBRARY=SHIM).stdout.split()[0] == str(SHIM)

    shim = shutil.copy(SHIM, root / libraries)
    result = lab.run(command, shim=False)
    preload, mappings = result.stdout.split()
    assert (os.path.realpath(preload), result.stderr) == (shim, "")
    assert int(mappings) > 0
    assert lab.run(command, shim=False, CUDACLEAN_LIBRARY="/no/such.so").returncode == 2


def test_holders_do_not_outlive_the_command(lab):
    command = launcher(rank("session"), rank("session", "handle=SIGTERM"))
    plain = lab.start(command, shim=False)
    bystanders = [int(plain.line()), int(plain.line())]
    plain.tell()
    assert (plain.end(), lab.sim.used()) == (3, 128 * MIB)

    job = start(lab, command, "--grace", "0.5s")
    ranks = [job.line(), job.line()]
    job.tell()
    assert job.end() == 3
    assert set(lab.sim.used_by_pid()) == set(bystanders)
    assert job.output() == "SIGTERM\n"
    for expected in (*ranks, "with SIGTERM", "with SIGKILL"):
        assert expected in job.messages()


def test_services_mps_clients_and_non_holders_are_left(lab):
    spared = [
        rank("name=orted"),
        rank("name=nvidia-persistenced"),
        ["env", f"CUDA_MPS_PIPE_DIRECTORY={lab.folder}", *rank()],
        rank("idle"),
    ]
    job = start(lab, launcher(*spared, rank()), CUDASIM_NVML="pid-offset:5000000")
    pids = [int(job.line()) for _ in range(5)]
    job.tell()
    assert job.end() == 3
    assert (sum(map(alive, pids)), lab.sim.used()) == (4, 192 * MIB)
    for reason in ("an MPI daemon", "persistence daemon", "terminate_client", "not seen to hold"):
        assert reason in job.messages()


def test_a_rank_that_reaches_the_gpu_after_the_command_is_ended(lab):
    job = start(lab, launcher(rank("session", "after=go", "handle=SIGTERM")), "--grace", "0.2")
    late = int(job.line())
    keeper = children(job.pid)["job-keeper"]
    job.tell()
    assert job.end() == 3
    assert alive(late)
    (lab.folder / "go").touch()
    wait_until(lambda: not alive(late) and not alive(keeper))
    assert "SIGTERM" in job.output()
    assert lab.sim.used() == 0


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_the_job_ends_when_run_is_killed(lab, kill):
    job = start(lab, launcher(rank("session"), rank("session", "handle=SIGTERM")), "--grace", "0.2")
    pids = [int(job.line()), int(job.line()), *children(job.pid).values()]
    kill(job.pid, signal.SIGKILL)
    wait_until(lambda: not any(map(alive, pids)))
    assert lab.sim.used() == 0


def test_the_command_ends_when_the_keeper_is_killed(lab):
    job = start(lab, rank())
    command = int(job.line())
    os.kill(children(job.pid)["job-keeper"], signal.SIGKILL)
    assert job.end() == 2
    wait_until(lambda: not alive(command))


def test_a_signal_is_passed_on_then_term_then_kill(lab):
    job = start(lab, rank("handle=SIGINT,SIGTERM"), "--grace", "0.4")
    job.line()
    assert job.end(signal.SIGINT) == 137
    assert (job.output(), lab.sim.used()) == ("SIGINT\nSIGTERM\n", 0)
    assert ["--grace" in line for line in job.messages().splitlines()] == [True, True]


@pytest.mark.parametrize("sender", ["os.killpg(0, signal.SIGTERM)", "os.system('kill 0')"])
def test_a_job_may_signal_its_own_group(lab, sender):
    code = f"""
        import os, signal, time
        signal.signal(signal.SIGTERM, lambda *_: print("term"))
        {sender}
        time.sleep(1)
        print("lived")
    """
    result = lab.cudaclean("run", "--grace", "0", "--", *lab.script(code))
    assert (result.returncode, result.stdout, result.stderr) == (0, "term\nlived\n", "")


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
@pytest.mark.parametrize(
    ("number", "before"),
    [(signal.SIGHUP, ["nohup"]), (signal.SIGHUP, []), (signal.SIGQUIT, [])],
    ids=["nohup", "reload", "dump"],
)
def test_a_job_that_takes_hup_or_quit_lives(lab, kill, number, before):
    code = f"""
        import faulthandler, gpu, time
        if {not before}:
            faulthandler.register({number})
        gpu.say("ready")
        input()
        time.sleep(1)
        gpu.say("lived")
    """
    job = start(lab, [*before, *lab.script(code)], "--grace", "0")
    assert job.line() == "ready"
    kill(job.pid, number)
    job.tell()
    assert (job.end(), job.output()) == (0, "lived\n")
    assert "cudaclean:" not in job.messages()
    assert ("most recent call first" in job.messages()) == (not before)


def test_hup_ends_a_job_that_leaves_it_at_its_default(lab):
    job = start(lab, launcher(rank("session")))
    job.line()
    assert (job.end(signal.SIGHUP), lab.sim.used()) == (129, 0)


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_other_signals_arrive_once_and_end_nothing(lab, kill):
    job = start(lab, rank("handle=SIGUSR1,SIGWINCH,SIGUSR2"), "--grace", "0")
    command = int(job.line())
    for number in (signal.SIGUSR1, signal.SIGWINCH):
        kill(job.pid, number)
        assert job.line() == number.name
    for _ in range(3):  # each takes a trip through run, behind any copy of the others
        job.send_signal(signal.SIGUSR2)
        assert job.line() == "SIGUSR2"
    os.kill(command, signal.SIGTERM)
    assert (job.end(), job.output()) == (143, "")
    assert job.messages().endswith("died of signal 15: Terminated\n")


def test_a_checkpoint_below_a_wrapper_gets_the_grace_period(lab):
    trainer = lab.script("""
        import signal, sys, time, gpu
        def save(*_):
            gpu.say("saving")
            time.sleep(1)
            gpu.say("saved")
            sys.exit()
        signal.signal(signal.SIGTERM, save)
        gpu.start()
        gpu.say("ready")
        time.sleep(600)
    """)
    job = start(lab, launcher(trainer))
    job.line()
    os.killpg(job.pid, signal.SIGTERM)
    assert (job.end(), job.output()) == (143, "saving\nsaved\n")


def test_timeout_ends_the_command_and_its_group_but_no_service(lab):
    job = start(lab, launcher(rank("session"), rank("idle"), rank("name=prted")), "--timeout", "2")
    pids = [int(job.line()) for _ in range(3)]
    assert job.end() == 124
    assert [Path(f"/proc/{pid}/comm").read_text() for pid in pids if alive(pid)] == ["prted\n"]
    assert "timed out" in job.messages()
    assert lab.cudaclean("run", "--timeout", "1h", "true").returncode == 0


def test_as_pid_1(lab):
    command = ["sh", "-c", f"{shlex.join(rank('session', 'handle=SIGTERM'))} & wait"]
    argv = [*AS_PID_1, "--mount-proc", CUDACLEAN, "run", "--grace", "0.5", "--", *command]
    job = lab.start(argv, shim=False)
    job.line()
    os.kill(children(job.pid)["cudaclean"], signal.SIGTERM)
    assert (job.end(), job.output(), lab.sim.used()) == (143, "SIGTERM\n", 0)


def test_with_another_namespaces_proc_only_the_command_is_ended(lab):
    result = lab.run([*AS_PID_1, CUDACLEAN, "run", "--timeout", "0.1", "sleep", "600"], shim=False)
    assert result.returncode == 124
    assert "only the command itself" in result.stderr
