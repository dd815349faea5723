"""`cudaclean run --wait-for`, on two GPUs of 1 GiB."""

import os
import signal

import pytest
from lab import CUDACLEAN, MIB, wait_until

# Takes each number of MiB that it is told, and ends at an empty line.
TAKER = """
    import gpu
    gpu.say("started")
    while size := input():
        gpu.start()
        gpu.alloc(int(size) * gpu.MIB)
        gpu.say("took")
"""


def waiter(lab, size, command=None, visible="0"):
    argv = [CUDACLEAN, "run", "--wait-for", size, "--", *(command or lab.script(TAKER))]
    return lab.start(argv, shim=False, CUDA_VISIBLE_DEVICES=visible)


def take(job, size):
    job.tell(size)
    assert job.line() == "took"


def occupy(lab, size):
    job = lab.start(lab.script(TAKER), shim=False)
    job.line()
    take(job, size)
    return job


def is_held_back(job):
    wait_until(lambda: "waiting for" in job.messages())
    return job.output() == ""


def test_ten_waiters_do_not_start_on_the_same_bytes(lab):
    command = lab.script("""
        import time, gpu
        time.sleep(0.3)
        gpu.start()
        gpu.alloc(300 * gpu.MIB)
        gpu.say("took")
        input()
    """)
    plain = [lab.start(command, shim=False) for _ in range(4)]
    wait_until(lambda: any(job.poll() == 1 for job in plain))
    for job in plain:
        job.end(signal.SIGKILL)

    hog = occupy(lab, 1000)
    jobs = [waiter(lab, "300M", command) for _ in range(10)]
    assert all(map(is_held_back, jobs))
    assert "waiting for 300" in jobs[0].messages()
    hog.tell()
    wait_until(lambda: lab.sim.used() == 900 * MIB)
    for job in jobs:
        job.tell()
    assert [job.end() for job in jobs] == [0] * 10
    assert not list(lab.ledgers.glob("*.reservation"))


def test_a_reservation_lasts_until_the_memory_is_taken(lab):
    first = waiter(lab, "600M")
    first.line()
    second = waiter(lab, "600M")
    assert is_held_back(second)
    assert "kept for other jobs" in second.messages()

    take(first, 400)  # with its context, what no one owns and the 200 still promised, 404 are left
    third = waiter(lab, "404M", ["true"])
    assert third.end() == 0
    assert is_held_back(second)
    take(first, 200)
    wait_until(lambda: not list(lab.ledgers.glob("*.reservation")))
    first.tell()
    assert second.line() == "started"


def test_the_whole_gpu_can_be_waited_for_though_it_is_never_all_free(lab):
    other = occupy(lab, 1)
    job = waiter(lab, "1G")
    assert is_held_back(job)
    other.tell()
    assert job.line() == "started"
    assert lab.inspect()["gpus"][0]["used_bytes"] > 0


def test_killed_waiters_keep_nothing(lab):
    first = waiter(lab, "1G")
    first.line()
    second, third = waiter(lab, "1G"), waiter(lab, "1G")
    assert is_held_back(second)
    assert is_held_back(third)
    os.killpg(second.pid, signal.SIGKILL)
    os.killpg(first.pid, signal.SIGKILL)
    assert third.line() == "started"


def test_a_signal_ends_the_wait(lab):
    occupy(lab, 1000)
    job = waiter(lab, "1G")
    assert is_held_back(job)
    job.send_signal(signal.SIGUSR1)
    assert (job.end(signal.SIGTERM), job.output()) == (143, "")


def test_the_gpu_with_room_becomes_the_jobs_first(lab):
    occupy(lab, 1000)
    show = ["printenv", "CUDA_VISIBLE_DEVICES"]
    uuid = lab.sim.uuid(1)
    for visible, seen in [(None, "1,0"), ("0,1", "1,0"), ("1", "1"), (uuid, uuid)]:
        assert waiter(lab, "512M", show, visible).line() == seen
    assert is_held_back(waiter(lab, "512M", show, "0,7,1"))


@pytest.mark.parametrize(
    ("size", "settings", "message"),
    [
        ("2G", {}, "can never be met"),
        ("lots", {}, "is not a size"),
        ("8", {}, "with no unit it counts bytes"),
        ("0.5", {}, "fraction of the GPU"),
        ("1M", {"CUDA_VISIBLE_DEVICES": ""}, "no working GPU"),
        ("1M", {"CUDASIM_FAULTS": "nvmlInit=error:9"}, "cannot tell what is free"),
    ],
)
def test_refusals(lab, size, settings, message):
    result = lab.cudaclean("run", "--wait-for", size, "echo", "started", **settings)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr
