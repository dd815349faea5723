"""Memory that comes back long after its process has ended."""

import os
import signal
import sys
from pathlib import Path

import pytest
from lab import CUDACLEAN, MIB, PROGRAMS, alive, program, wait_until
from programs.cluster.slurm import install
from programs.inspect.terminal import Terminal
from programs.machines import TAKEN, ask, command, killed, running

SLOW, NEVER = {"CUDASIM_RELEASE_DELAY": "3s"}, {"CUDASIM_RELEASE_DELAY": "forever"}
BRIEFLY = {"CUDACLEAN_RELEASE_WAIT": "1s"}
KEPT = {"CUDACLEAN_FORK": "keep", "CUDACLEAN_ORPHANS": "report"}


def states(lab, **settings):
    rows = lab.inspect(**settings)["gpus"][0]["processes"]
    return [(row["pid"], row["state"], row["bytes"]) for row in rows]


def kinds(lab, **settings):
    return [finding["kind"] for finding in lab.inspect(**settings)["findings"]]


def test_without_cudaclean_the_memory_is_still_taken_when_the_job_is_gone(lab):
    pid = killed(lab, **NEVER)
    assert (alive(pid), lab.sim.used()) == (False, 64 * MIB)


def test_reap_waits_25_seconds_and_reports_the_bytes(lab):
    killed(lab, "fork()", CUDASIM_RELEASE_DELAY="25s")
    result = lab.cudaclean("reap", "--yes")
    assert (result.returncode, lab.sim.used()) == (0, 0)
    assert result.stdout.endswith("80.0 MiB came back.\nThey have all let go of the GPU.\n")
    assert result.stderr.count("waiting up to 2 min for 80.0 MiB of pid") == 1


@pytest.mark.parametrize(
    ("shim", "nvml"),
    [(True, None), (False, "hide-dead"), (False, "no-process-memory"), (False, "pid-offset:99999")],
)
def test_reap_waits_whatever_nvml_tells_of_the_dead(lab, shim, nvml):
    neighbour = running(lab)
    killed(lab, "fork()", shim=shim, **SLOW, **KEPT)
    status, done = ask(lab, "reap", "--yes", CUDASIM_NVML=nvml)
    assert (status, done["freed_bytes"], done["still_releasing"]) == (0, TAKEN, [])
    assert lab.sim.used_by_pid() == {neighbour.pid: 64 * MIB}


@pytest.mark.parametrize("shim", [False, True])
def test_a_release_that_never_ends_fails_reap_and_is_named(lab, shim):
    pid = killed(lab, "fork()", shim=shim, **NEVER, **KEPT)
    result = lab.cudaclean("reap", "--yes", "--release-wait", "2s")
    assert (result.returncode, "let go" in result.stdout) == (1, False)
    assert f"still releasing 80.0 MiB of pid {pid}" in result.stdout

    def advice(**settings):
        status, report = ask(lab, "doctor", **settings)
        (finding,) = report["findings"]
        assert (status, finding["cause"], finding["pids"]) == (1, "releasing", [pid])
        return finding["fix"]

    assert ("reset" in advice(), "reset" in advice(**BRIEFLY)) == (False, True)
    assert (kinds(lab), kinds(lab, **BRIEFLY)) == (["releasing"], ["stuck-releasing"])


@pytest.mark.parametrize("shim", [False, True])
def test_the_inspector_shows_the_bytes_and_for_how_long(lab, shim):
    pid = killed(lab, shim=shim, **NEVER)
    assert states(lab) == [(pid, "releasing", TAKEN)]
    wait_until(lambda: lab.inspect()["gpus"][0]["processes"][0]["releasing_seconds"] >= 1)
    assert "is still releasing 80.0 MiB after " in lab.cudaclean("inspect").stdout


def test_no_reset_is_advised_while_a_neighbour_may_have_imported_the_memory(lab):
    neighbour = running(lab)
    killed(lab, **NEVER)
    (finding,) = ask(lab, "doctor", **BRIEFLY)[1]["findings"]
    assert ("importer" in finding["fix"], "reset" in finding["fix"]) == (True, False)
    assert kinds(lab, **BRIEFLY) == ["releasing"]
    neighbour.end(signal.SIGKILL)
    assert kinds(lab, **BRIEFLY) == ["stuck-releasing"]


@pytest.mark.parametrize("named", [False, True])
def test_reap_waits_for_a_job_that_was_killed_before_it_came(lab, named):
    pid = killed(lab, **SLOW)
    status, done = ask(lab, "reap", "--yes", *["--pid", pid] * named)
    assert (status, lab.sim.used()) == (0, 0)
    assert done["freed_bytes"] == sum(entry["bytes"] for entry in done["releasing"])


def test_a_dry_run_and_the_timer_do_not_wait_for_what_they_did_not_end(lab):
    pid = killed(lab, **NEVER)
    status, dry = ask(lab, "reap")
    assert (status, [entry["pid"] for entry in dry["releasing"]]) == (0, [pid])
    assert ask(lab, "reap", "--yes", "--unattended")[0] == 0
    assert ask(lab, "reap", "--yes", "--gpu", 1)[0] == 0


def test_a_terminal_shows_the_progress_and_is_left_clean(lab):
    pid = killed(lab, **NEVER)
    terminal = Terminal(lab, [CUDACLEAN, "reap", "--yes", "--release-wait=5s"])
    terminal.shows(f"waiting for 80.0 MiB of pid {pid}: ")
    assert "waiting for" not in "".join(terminal.at_the_end())


def test_forks_that_have_let_go_are_not_blamed_for_a_slow_release(lab):
    then = "gpu.say(child) if (child := os.fork()) else time.sleep(600)"
    job = lab.start([CUDACLEAN, "run", *command(lab, then)], shim=False, **SLOW)
    fork, trainer = int(job.line()), int(job.line())
    os.kill(trainer, signal.SIGKILL)
    assert (job.end(), lab.sim.used(), alive(fork)) == (137, 0, True)


@pytest.mark.parametrize("ended_by", ["its limit", "a signal"])
def test_run_gives_up_and_keeps_the_commands_status(lab, ended_by):
    limit = ["--release-wait=1s"] * (ended_by == "its limit")
    job = lab.start([CUDACLEAN, "run", *limit, *command(lab, "os._exit(3)")], shim=False, **NEVER)
    if not limit:
        wait_until(lambda: "waiting up to" in job.messages())
        job.send_signal(signal.SIGINT)
    assert job.end() == 3
    assert "has not come back" in job.messages()


def test_a_bad_wait_is_refused_before_the_job_starts(lab):
    result = lab.cudaclean("run", "echo", "started", CUDACLEAN_RELEASE_WAIT="long")
    assert (result.returncode, result.stdout) == (2, "")
    assert "CUDACLEAN_RELEASE_WAIT=long" in result.stderr


@pytest.mark.parametrize("then", ["pass", "fork()"], ids=["killed by Slurm", "left a fork"])
@pytest.mark.parametrize(("delay", "drains"), [(SLOW, False), ({**NEVER, **BRIEFLY}, True)])
def test_the_epilog_drains_only_if_the_memory_stays_taken(lab, then, delay, drains):
    share, log = install(lab.folder / "prefix"), lab.folder / "log"
    job = {"SLURM_JOB_ID": 7, "SLURM_JOB_UID": os.geteuid(), "CUDACLEAN_EPILOG_LOG": log}
    killed(lab, then, **job, **delay)
    result = lab.run([share / "slurm-epilog.sh"], shim=False, **job, **delay)
    assert (result.returncode != 0, lab.sim.used() > 0) == (drains, drains)
    assert not drains or "still releasing 80.0 MiB" in log.read_text()


def on_a_dead_mount(lab, operation, argv, **settings):
    mount = ["unshare", "--mount", sys.executable, PROGRAMS / "run/dead_mount.py", operation]
    return lab.start([*mount, *argv], **{"shim": False, **settings})


def kill_into_its_last_close(lab, **settings):
    job = on_a_dead_mount(lab, "FLUSH", command(lab, "file = open('mount/log', 'rb')"), **settings)
    pid = int(job.line())
    os.kill(pid, signal.SIGKILL)
    wait_until((lab.folder / "stalled").exists)
    return pid


@pytest.mark.root
@pytest.mark.parametrize("shim", [False, True])
def test_a_process_in_its_last_close_is_releasing(lab, shim):
    """The kernel shows it as it does one that waits for NVIDIA's driver."""
    pid = kill_into_its_last_close(lab, shim=shim)
    assert (alive(pid), lab.sim.used()) == (True, 64 * MIB)
    assert not any(Path(f"/proc/{pid}").glob("task/*/fd/*"))
    assert states(lab) == [(pid, "releasing", TAKEN)]
    assert ask(lab, "doctor")[1]["findings"][0]["pids"] == [pid]

    reaping = lab.start([CUDACLEAN, "reap", "--yes"], shim=False)
    assert reaping.line() == "Still releasing"
    (lab.folder / "answer").touch()
    assert (reaping.end(), "80.0 MiB came back" in reaping.output()) == (0, True)


@pytest.mark.root
def test_its_ledger_shows_it_while_nvml_waits_for_it_too(lab):
    pid = kill_into_its_last_close(lab, shim=True)
    blocked = {"CUDASIM_FAULTS": "nvmlInit=hang", "CUDACLEAN_NVML_TIMEOUT": "200ms"}
    status, done = ask(lab, "reap", "--yes", **blocked, **BRIEFLY)
    assert (status, done["still_releasing"]) == (1, [{"pid": pid, "bytes": 64 * MIB}])


@pytest.mark.root
def test_run_waits_for_a_worker_in_its_last_close(lab):
    worker = command(lab, "file = open('mount/log', 'rb'); open('ready', 'w')")
    starts = ["sh", "-c", '"$@" & until [ -e ready ]; do sleep 0.05; done', "sh", *worker]
    in_a_container = {"CUDASIM_NVML": "pid-offset:99999", "CUDACLEAN_RELEASE": "off"}
    job = on_a_dead_mount(lab, "FLUSH", [CUDACLEAN, "run", *starts], **in_a_container)
    wait_until(lambda: "waiting up to" in job.messages())
    (lab.folder / "answer").touch()
    assert (job.end(), lab.sim.used(), "with SIGTERM" in job.messages()) == (0, 0, True)


@pytest.mark.root
@pytest.mark.parametrize("returns", [True, False])
def test_run_waits_for_its_command_in_its_last_close_but_not_for_ever(lab, returns):
    dies = command(lab, "file = open('mount/log', 'rb'); os._exit(3)")
    limit = "2m" if returns else "1s"
    job = on_a_dead_mount(lab, "FLUSH", [CUDACLEAN, "run", "--release-wait", limit, *dies])
    if returns:
        wait_until(lambda: "waiting up to 2 min for 80.0 MiB" in job.messages())
        (lab.folder / "answer").touch()
    assert (job.end(), "has not come back" in job.messages()) == (3, not returns)


def test_state_d_alone_is_no_finding(lab):
    job = lab.start([program("state_d")], shim=False)
    wait_until(lambda: ") D " in Path(f"/proc/{job.pid}/stat").read_text())
    assert (kinds(lab, **BRIEFLY), ask(lab, "doctor")[0]) == ([], 0)


@pytest.mark.root
def test_a_kill_that_stays_pending_is_the_evidence(lab):
    reads = "gpu.say(os.getpid()); os.read(os.open('mount/data', os.O_RDONLY), 1)"
    pid = int(on_a_dead_mount(lab, "READ", command(lab, reads)).line())
    wait_until((lab.folder / "stalled").exists)
    os.kill(pid, signal.SIGKILL)
    assert (states(lab), kinds(lab)) == ([(pid, "dying", TAKEN)], [])
    (finding,) = ask(lab, "doctor")[1]["findings"]
    assert (finding["cause"], "reboot" in finding["fix"]) == ("state-d", False)

    assert kinds(lab, **BRIEFLY) == ["unkillable"]
    assert states(lab, **BRIEFLY) == [(pid, "stuck", TAKEN)]
    assert "reboot" in ask(lab, "doctor", **BRIEFLY)[1]["findings"][0]["fix"]
    (lab.folder / "answer").touch()
    wait_until(lambda: lab.sim.used() == 0)
