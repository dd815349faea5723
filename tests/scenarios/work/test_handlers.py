"""We run no handler that was only inherited, send no second signal, and give a save its time."""

import os
import signal
import textwrap
import time

import pytest
from lab import CUDACLEAN, MIB, alive, wait_until
from programs.orphans import let_the_watchers_look, reap
from programs.run import launcher, rank
from programs.work.enders import orphan, under_run
from python_package import PACKAGE

PRELUDE = """
import ctypes, gpu, os, signal, socket, sys, time
step = 0
def save(*_):
    open("checkpoint", "w").write(str(step))
    os._exit(0)
def take():
    gpu.start(); gpu.alloc(gpu.MIB)
def fork(first=lambda: None):
    if os.fork() == 0:
        first(); gpu.say(os.getpid()); time.sleep(600)
def train():
    global step
    step = 1000
    open("checkpoint", "w").write(str(step))
    gpu.say(os.getpid())
signal.signal(signal.SIGTERM, save)
"""
NVML = "ctypes.CDLL('libnvidia-ml.so.1').nvmlInit_v2(); "
EXPORT = """
from cuda.bindings import driver as d
take()
kind = d.CUmemAllocationHandleType.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
wanted = d.CUmemAllocationProp()
wanted.type = d.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
wanted.location.type = d.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
wanted.requestedHandleTypes = kind
d.cuMemExportToShareableHandle(d.cuMemCreate(2 * gpu.MIB, wanted, 0)[1], kind, 0)
"""
INFINIBAND = "os.mkdir('infiniband'); card = open('infiniband/uverbs0', 'w'); "
# Each trainer's code and settings, and whether its fork keeps GPU memory.
FORKS = {
    "let go": ("take(); fork()", {}, False),
    "with NVML's files": (NVML + "take(); fork()", {}, False),
    "that keeps the files": ("take(); fork()", {"CUDACLEAN_FORK": "keep"}, True),
    "with an exported handle": (EXPORT + "fork()", {}, True),
    "with InfiniBand's file": (INFINIBAND + "take(); fork()", {}, True),
    "with its own context": ("fork(take)", {}, True),
}


def trainer(lab, code):
    return lab.script(f"{PRELUDE}{textwrap.dedent(code)}\ninput(); train(); time.sleep(600)")


def kill_trainer(lab, argv, **settings):
    """Returns the job, and the trainer's fork."""
    job = lab.start(argv, **settings)
    fork = int(job.line())
    job.tell()
    os.kill(int(job.line()), signal.SIGKILL)
    return job, fork


def checkpoint(lab):
    return (lab.folder / "checkpoint").read_text()


def test_a_term_to_the_fork_would_save_its_stale_state(lab):
    _, fork = kill_trainer(lab, trainer(lab, "take(); fork()"), shim=False)
    assert checkpoint(lab) == "1000"
    os.kill(fork, signal.SIGTERM)
    wait_until(lambda: not alive(fork))
    assert checkpoint(lab) == "0"


@pytest.mark.parametrize("under", [[], [CUDACLEAN, "run", "--"]], ids=["preload", "run"])
@pytest.mark.parametrize("kind", FORKS)
def test_an_inherited_handler_is_never_run(lab, kind, under):
    code, settings, keeps_memory = FORKS[kind]
    job, fork = kill_trainer(lab, [*under, *trainer(lab, code)], shim=not under, **settings)
    job.end()
    wait_until(lambda: lab.sim.used() == 0 and not (keeps_memory and alive(fork)))
    let_the_watchers_look(lab)
    reap(lab, "--yes")
    assert (checkpoint(lab), alive(fork)) == ("1000", not keeps_memory)


@pytest.mark.parametrize("code", ["take(); fork()", "fork(take)"])
def test_nor_does_reap_run_it_with_no_shim(lab, code):
    job, fork = kill_trainer(lab, trainer(lab, code), shim=False)
    job.end()
    (holder,) = reap(lab, "--yes", "--pid", fork)["holders"]
    assert (holder["outcome"], checkpoint(lab), lab.sim.used()) == ("killed", "1000", 0)


def test_nor_does_free(lab):
    code = "fork(take); input(); train(); import cudaclean; cudaclean.free(end_workers=True)"
    job = lab.start(lab.script(PRELUDE + code), **PACKAGE)
    fork = int(job.line())
    job.tell()
    assert (job.end(), checkpoint(lab), alive(fork)) == (0, "1000", False)


def test_nor_does_a_timeout(lab):
    argv = lab.script(PRELUDE + "take(); fork(); train(); time.sleep(600)")
    result = lab.cudaclean("run", "--timeout", "2", "--", *argv)
    assert (result.returncode, checkpoint(lab), lab.sim.used()) == (124, "1000", 0)
    assert sum(map(alive, result.stdout.split())) == 1, "only the fork lives"


@pytest.mark.parametrize("orphans", ["end", "report"], ids=["the watch", "reap"])
def test_a_handler_that_the_fork_has_set_itself_is_run(lab, orphans):
    code = """
        def own():
            global step
            step = 7; take(); signal.signal(signal.SIGTERM, save)
        fork(own)
    """
    job, fork = kill_trainer(lab, trainer(lab, code), CUDACLEAN_ORPHANS=orphans)
    wait_until(job.messages)
    reap(lab, "--yes")
    wait_until(lambda: not alive(fork))
    assert checkpoint(lab) == "7"


@pytest.mark.parametrize("under", [[], [CUDACLEAN, "run", "--"]], ids=["reap", "run"])
def test_a_fork_counts_as_a_holder_while_nvml_charges_its_dead_parent(lab, under):
    """Descriptors that wait in a socket show nowhere."""
    code = """
        take()
        os.chdir("/proc/self/fd")
        links = {int(n): os.path.realpath(n) for n in os.listdir()}
        os.chdir(os.environ["LAB_FOLDER"])
        pair = socket.socketpair()
        socket.send_fds(pair[0], [b"."], [n for n, path in links.items() if "/nvidia" in path])
        fork()
    """
    argv = [*under, *trainer(lab, code)]
    job, fork = kill_trainer(lab, argv, shim=not under, CUDACLEAN_RELEASE_WAIT="3s")
    job.end()
    if not under:
        assert (lab.sim.used(), alive(fork)) == (MIB, True)
        assert reap(lab)["holders"] == []  # the driver may only be slow
        assert "NVML still charges" in str(reap(lab, "--yes", "--release-wait=3s")["holders"])
    assert (lab.sim.used(), alive(fork), checkpoint(lab)) == (0, False, "1000")


def test_but_not_if_the_parent_only_died_after_nvml_had_answered(lab):
    job = lab.start(trainer(lab, "take(); fork()"))
    fork = int(job.line())
    slow = "nvmlDeviceGetGraphicsRunningProcesses=sleep:2000@1"
    argv = [CUDACLEAN, "reap", "--yes", "--release-wait=1ms"]
    reaping = lab.start(argv, shim=False, CUDASIM_FAULTS=slow)
    time.sleep(1)
    job.end(signal.SIGKILL)
    assert (reaping.end(), alive(fork), lab.sim.used()) == (0, True, 0)


LAUNCHER = """
    import os, signal, subprocess, sys
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    subprocess.run(sys.argv[1:], env=dict(os.environ, LOCAL_RANK="0"))
"""
SLOW_SAVER = """
    import gpu, os, signal, sys, time
    def save(number, _):
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # a second one forces the end
        gpu.say("saving")
        while not os.path.exists("copied"):
            time.sleep(0.05)
        gpu.say("saved")
        sys.exit()
    number, early = int(sys.argv[1]), sys.argv[2] == "before CUDA"
    if not early:
        gpu.start(); gpu.alloc(gpu.MIB)
    signal.signal(number, save)
    gpu.start(); gpu.alloc(gpu.MIB)
    gpu.say(os.getpid())
    time.sleep(600)
"""
ASKING = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2]


def saving(lab, number, when="after CUDA", before=(), **settings):
    """A rank that has just been signalled, and whose launcher has died of the same."""
    argv = [*before, *lab.script(LAUNCHER)]
    job = lab.start([*argv, *lab.script(SLOW_SAVER), int(number), when], **settings)
    pid = int(job.line())
    os.killpg(job.pid, number)
    assert job.line() == "saving"
    return job, pid


def test_a_second_signal_would_cut_the_save(lab):
    job, pid = saving(lab, signal.SIGINT, shim=False)
    os.kill(pid, signal.SIGTERM)
    wait_until(lambda: not alive(pid))
    assert job.output() == ""


@pytest.mark.parametrize("ender", ["the watch", "run", "reap"])
def test_a_worker_that_is_handling_a_signal_gets_no_second_one(lab, ender):
    options = {
        "the watch": {},
        "run": {"before": [CUDACLEAN, "run", "--"], "shim": False, "CUDACLEAN_ORPHANS": "off"},
        "reap": {"CUDACLEAN_ORPHANS": "report"},
    }[ender]
    cases = [(number, "after CUDA") for number in ASKING] + [(signal.SIGINT, "before CUDA")]
    jobs = [saving(lab, *case, **options) for case in cases]
    if ender == "reap":
        wait_until(lambda: all("runs on" in job.messages() for job, _ in jobs))
        lab.start([CUDACLEAN, "reap", "--yes"], shim=False)
    wait_until(lambda: sum(bool(one["wait"]) for one in lab.inspect()["holders"]) == len(cases))
    time.sleep(1)
    (lab.folder / "copied").touch()
    assert [job.line() for job, _ in jobs] == ["saved"] * len(cases)
    wait_until(lambda: lab.sim.used() == 0)


def test_run_and_the_watch_and_reap_together_send_one_term(lab):
    argv = launcher(["env", "LOCAL_RANK=0", *rank("handle=SIGTERM")])
    for command in (argv, [*lab.script(LAUNCHER), *rank("handle=SIGTERM")]):
        job, pid = under_run(lab, command, grace="3")
        (top,) = lab.run(["ps", "-o", "ppid=", "-p", pid], shim=False).stdout.split()
        os.kill(int(top), signal.SIGKILL)
        assert job.line() == "SIGTERM"
        lab.cudaclean("reap", "--yes", "--pid", pid)
        assert (job.end(), job.output(), alive(pid)) == (137, "", False)


def test_a_launcher_gets_time_to_pass_its_term_on(lab):
    passes_it_on = lab.script("""
        import signal, subprocess, sys
        worker = subprocess.Popen(sys.argv[1:])
        signal.signal(signal.SIGTERM, lambda *_: worker.terminate())
        worker.wait()
    """)
    words = ["--timeout", "2", "--grace", "3", "--", *passes_it_on, *rank("handle=SIGTERM")]
    result = lab.cudaclean("run", *words)
    assert (result.returncode, result.stdout.split()[1:]) == (124, ["SIGTERM"])


def test_a_trainer_keeps_its_forks_and_its_pipe_until_it_has_saved(lab):
    code = """
        def slowly(*_):
            time.sleep(2)
            print("forks left:", os.waitpid(-1, os.WNOHANG) == (0, 0), flush=True)
            save()
        take(); fork(); signal.signal(signal.SIGTERM, slowly); train(); time.sleep(600)
    """
    argv = ["sh", "-c", '"$@" | cat', "sh", *lab.script(PRELUDE + textwrap.dedent(code))]
    settings = {"CUDACLEAN_FORK": "keep", "CUDACLEAN_ORPHANS": "off"}
    result = lab.cudaclean("run", "--timeout", "2", "--", *argv, **settings)
    assert (result.returncode, result.stdout.splitlines()[2:]) == (124, ["forks left: True"])
    assert lab.sim.used() == 0


def test_run_sets_no_deadline_of_its_own(lab):
    code = """
        import gpu, os, signal, time
        stop = []
        gpu.start(); gpu.alloc(gpu.MIB)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda number, _: stop.append(number))
        gpu.say(os.getpid())
        input()
        gpu.say(*stop)
    """
    argv = lab.script(code)
    sends = [(kill, n) for kill in (os.kill, os.killpg) for n in (signal.SIGINT, signal.SIGTERM)]
    jobs = [under_run(lab, argv, grace=None)[0] for _ in sends]
    limited, _ = under_run(lab, argv, grace="1")
    for job, (kill, number) in zip(jobs, sends):
        kill(job.pid, number)
    assert limited.end(signal.SIGTERM) == 137
    time.sleep(10)  # by now, longer than a worker with no handler gets
    for job, (_, number) in zip(jobs, sends):
        job.tell()
        assert (job.end(), job.output(), job.messages()) == (0, f"{int(number)}\n", "")


def test_a_handler_that_never_exits_has_two_minutes_and_the_inspector_shows_them(lab):
    stays = rank("handle=SIGTERM")
    ignores = ["sh", "-c", 'trap "" TERM; exec "$@"', "sh", *rank()]
    began = time.time()
    _, by_watch = orphan(lab, stays)
    _, in_a_hurry = orphan(lab, ignores)
    running, by_run = under_run(lab, launcher(stays), grace=None)
    running.tell()
    _, by_reap = orphan(lab, stays, CUDACLEAN_ORPHANS="report")
    reaping = lab.start([CUDACLEAN, "reap", "--yes", "--pid", by_reap], shim=False)
    patient = [by_watch, by_run, by_reap]

    def waits():
        return {one["pid"]: one["wait"] for one in lab.inspect()["holders"] if one["wait"]}

    wait_until(lambda: not alive(in_a_hurry))
    assert set(waits()) == set(patient)
    for wait in waits().values():
        assert wait["for"] == "exit" and began + 120 <= wait["until"] <= time.time() + 121
    shown = " ".join(lab.cudaclean("inspect").stdout.split())
    for pid in patient:
        assert f"pid {pid} is being ended: it has " in shown and f"kill -9 {pid}" in shown
    assert f"waiting for pid {by_run}" in running.messages()

    wait_until(lambda: not any(map(alive, patient)), 180)
    assert time.time() >= began + 120
    assert (running.end(), reaping.end(), lab.sim.used()) == (3, 0, 0)
    assert list(lab.ledgers.glob("*-ending.note")) == []
