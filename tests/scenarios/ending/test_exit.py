"""exit() releases the GPU, and the program's exit runs as it would without cudaclean."""

import pytest
from lab import MIB, program

# The children keep the device files, so memory returns only if the exiting process releases it.
KEEP = {
    "CUDACLEAN_FORK": "keep",
    "CUDACLEAN_ORPHANS": "off",
    "CUDACLEAN_RELEASE_DEADLINE": "30s",
}
both_shutdowns = pytest.mark.parametrize("shutdown", [None, "never"])


def run(lab, name, *words, **settings):
    return lab.run([program(name), *words], **{**KEEP, **settings})


@both_shutdowns
def test_exit_frees_every_kind_of_memory(lab, shutdown):
    assert run(lab, "every_memory", shim=False, CUDASIM_SHUTDOWN=shutdown).returncode == 7
    stuck = lab.sim.used()
    assert stuck > 8 * MIB
    result = run(lab, "every_memory", CUDASIM_SHUTDOWN=shutdown)
    assert (result.returncode, result.stdout, result.stderr) == (7, "ready\nbuffered", "")
    assert lab.sim.used() == stuck
    entry = lab.process(result.pid)
    assert (entry["state"], entry["exit_status"], entry["release"]) == ("exited", 7, "done")
    assert entry["live_bytes"] > 8 * MIB


@pytest.mark.parametrize(
    ("extra", "shutdown", "left", "release"),
    [
        ("pinned", None, 0, "kept-host-memory"),
        ("managed", None, MIB, "kept-host-memory"),
        ("managed", "never", 0, "done"),
    ],
)
def test_memory_that_later_handlers_may_read_stays(lab, extra, shutdown, left, release):
    result = run(lab, "every_memory", extra, CUDASIM_SHUTDOWN=shutdown)
    assert (result.returncode, lab.sim.used()) == (7, left)
    assert lab.process(result.pid)["release"] == release


@both_shutdowns
def test_exit_handlers_and_destructors_see_what_they_would_without_us(lab, shutdown):
    result = run(lab, "late_handlers", CUDASIM_SHUTDOWN=shutdown)
    assert (result.returncode, lab.sim.used()) == (7, 0)
    late = 0 if shutdown else 4
    assert result.stdout == f"newer batch 0\nolder batch {late}\ndestructor batch {late}\n"
    assert result.stdout == run(lab, "late_handlers", shim=False, CUDASIM_SHUTDOWN=shutdown).stdout


@pytest.mark.parametrize("mask", [[], ["blocked"]])
@pytest.mark.parametrize("work", ["gpu", "naps", "polls", "forks"])
def test_busy_threads_see_nothing_and_a_late_handler_joins_them(lab, work, mask):
    result = run(lab, "busy_threads", work, *mask)
    assert (result.returncode, result.stdout, lab.sim.used()) == (7, "ready\njoined\n", 0)


@both_shutdowns
@pytest.mark.parametrize(
    ("action", "deadline", "release"), [("hang", "1s", "timed-out"), ("crash", "30s", "faulted")]
)
def test_status_and_output_stand_when_the_release_goes_wrong(
    lab, shutdown, action, deadline, release
):
    result = run(
        lab,
        "every_memory",
        CUDASIM_SHUTDOWN=shutdown,
        CUDASIM_FAULTS=f"cuDevicePrimaryCtxReset={action}",
        CUDACLEAN_RELEASE_DEADLINE=deadline,
    )
    assert (result.returncode, result.stdout) == (7, "ready\nbuffered")
    assert lab.process(result.pid)["release"] == release


def test_a_thread_stuck_in_the_driver_does_not_hold_up_exit(lab):
    argv = lab.script("""
        import gpu, pathlib, threading
        gpu.start()
        thread = threading.Thread(target=gpu.cuda.cuCtxSynchronize, daemon=True)
        thread.start()
        stat = pathlib.Path(f"/proc/self/task/{thread.native_id}/stat")
        for _ in range(5):  # asleep each time that we have let go of the GIL
            thread.join(0.02)
            while stat.read_text().rpartition(") ")[2][0] != "S":
                thread.join(0.02)
        exit(7)
    """)
    settings = {"CUDACLEAN_RELEASE": "on", "CUDACLEAN_RELEASE_DEADLINE": "1s"}
    result = lab.run(argv, CUDASIM_FAULTS="cuCtxSynchronize=hang", **settings)
    assert result.returncode == 7
    assert lab.process(result.pid)["release"] == "threads-busy"


def test_release_off_frees_nothing(lab):
    result = run(lab, "every_memory", CUDACLEAN_RELEASE="off")
    assert result.returncode == 7
    assert lab.sim.used() > 8 * MIB
    assert lab.process(result.pid)["release"] == "off"


def test_immediate_exit_is_only_noted(lab):
    result = lab.run(lab.script("import gpu, os; gpu.start(); os._exit(7)"))
    entry = lab.process(result.pid)
    assert (entry["state"], entry["exit_status"], entry["release"]) == ("killed", 7, "not-tried")


def test_the_process_ends_with_its_last_thread(lab):
    for shim in (False, True):
        result = run(lab, "main_leaves", shim=shim)
        assert (result.returncode, result.stdout) == (0, "ready\n")


def test_a_driver_thread_that_has_yet_to_run_is_not_held(lab):
    for _ in range(20):
        result = run(lab, "young_threads", CUDACLEAN_RELEASE_DEADLINE="5s")
        assert (result.returncode, lab.process(result.pid)["release"]) == (7, "done")
