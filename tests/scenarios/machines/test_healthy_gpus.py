"""GPUs that work, although NVML does not tell their memory or is slow to start."""

import re
import signal

import pytest
from lab import CUDACLEAN, INSPECT, MIB, alive, wait_until
from programs.cluster import get
from programs.inspect.terminal import Terminal
from programs.machines import TAKEN, ask, killed, running, samples

untold = pytest.mark.parametrize("nvml", ["mig-container", "host-memory"])
ALARMING = re.compile("hung|reset|reboot|error")


def slow_start(seconds):
    return {"CUDASIM_FAULTS": f"nvmlInit=sleep:{seconds}000"}


@untold
def test_the_gpu_is_up_and_its_memory_unknown(lab, nvml):
    job = running(lab, shim=True)
    gpu = lab.inspect(CUDASIM_NVML=nvml)["gpus"][0]
    assert {gpu[f"{name}_bytes"] for name in ("total", "used", "free", "unexplained")} == {None}
    figure = TAKEN if nvml == "host-memory" else 64 * MIB
    assert [(row["pid"], row["bytes"]) for row in gpu["processes"]] == [(job.pid, figure)]
    shown = lab.cudaclean("inspect", CUDASIM_NVML=nvml)
    assert not ALARMING.search(shown.stdout + shown.stderr) and " 0 B" not in shown.stdout
    assert ask(lab, "doctor", CUDASIM_NVML=nvml)[0] == 0

    seen = samples(lab.cudaclean("metrics", CUDASIM_NVML=nvml).stdout)
    assert [value for name, value in seen.items() if name.startswith(("up", "gpu_up"))] == [1] * 5
    assert not any(name.startswith(("gpu_cap", "gpu_used", "gpu_unexp")) for name in seen)


@pytest.mark.parametrize("nvml", ["mig-container", "host-memory,hide-dead", "host-memory"])
@pytest.mark.parametrize("shim", [False, True])
def test_no_holder_is_cleared_because_the_memory_is_unknown(lab, nvml, shim):
    killed(lab, "fork()", shim=shim, CUDACLEAN_FORK="keep", CUDACLEAN_ORPHANS="report")
    seen = lab.inspect(CUDASIM_NVML=nvml)
    (holder,) = seen["holders"]
    figure = TAKEN if nvml == "host-memory" else 64 * MIB if shim else None
    assert (holder["verdict"], seen["gpus"][0]["abandoned_bytes"]) == ("abandoned", figure)
    status, done = ask(lab, "reap", "--yes", CUDASIM_NVML=nvml)
    assert (status, done["freed_bytes"]) == (0, 64 * MIB if shim else None)
    assert (alive(holder["pid"]), lab.sim.used()) == (False, 0)


@pytest.mark.parametrize(
    "settings",
    [
        {"CUDASIM_NVML": "mig-container"},
        {"CUDASIM_NVML": "host-memory"},
        {"CUDA_VISIBLE_DEVICES": "MIG-1234"},
    ],
)
def test_wait_for_starts_the_job_with_a_warning(lab, settings):
    result = lab.cudaclean("run", "--wait-for", "8G", "echo", "started", **settings)
    assert (result.returncode, result.stdout) == (0, "started\n")
    assert "Starting the job without waiting" in result.stderr


def test_every_command_outlasts_a_start_of_25_seconds(lab):
    job = running(lab, shim=True)
    commands = [["inspect"], ["doctor"], ["reap"], ["metrics"], ["run", "--wait-for=1M", "true"]]
    asked = [lab.start([CUDACLEAN, *words], shim=False, **slow_start(25)) for words in commands]
    wait_until(lambda: "waiting for NVML" in asked[0].messages())
    assert re.search(rf" {job.pid} +\S+ +64.0 MiB", asked[0].messages())  # by its ledger
    assert [one.end() for one in asked] == [0] * len(commands)
    assert not any(ALARMING.search(one.messages()) for one in asked)
    assert re.search(rf" {job.pid} +\S+ +80.0 MiB", asked[0].output())
    assert samples(asked[3].output())['up{source="nvml"}'] == 1


def test_a_start_that_outlasts_the_users_timeout_is_called_slow(lab):
    (problem,) = lab.inspect(CUDACLEAN_NVML_TIMEOUT="200ms", **slow_start(25))["problems"]
    assert "slow to start" in problem["message"] and not ALARMING.search(problem["message"])


def test_the_live_view_shows_the_ledgers_and_takes_keys_meanwhile(lab):
    running(lab, shim=True)
    terminal = Terminal(lab, [INSPECT, "--watch"], **slow_start(600))
    assert "64.0 MiB" in "".join(terminal.shows("waiting for NVML"))
    terminal.press("q")
    assert terminal.job.end() == 0


def test_a_signal_ends_wait_for_meanwhile(lab):
    job = lab.start([CUDACLEAN, "run", "--wait-for=1M", "true"], shim=False, **slow_start(600))
    wait_until(job.messages)
    assert job.end(signal.SIGTERM) == 143


def test_scrapes_are_answered_meanwhile_and_nvml_is_never_down(lab):
    server = lab.start([CUDACLEAN, "metrics", "--listen=0"], shim=False, **slow_start(8))
    port = int(wait_until(lambda: re.search(r":(\d+)/metrics", server.messages()))[1])

    def nvml_is_up():
        return samples(get(port)).get('up{source="nvml"}')

    assert nvml_is_up() is None
    assert wait_until(lambda: (up := nvml_is_up()) is not None and [up]) == [1]
    assert nvml_is_up() == 1
