"""The ring of the latest events, and its export for PyTorch's tools."""

import json
import signal
import time

import pytest
from lab import CUDACLEAN, GIB, MIB, PROGRAMS, TORCH_PYTHON, Lab, line_of
from programs.history import POOL, WITH_POOL, exported, job, jobs, live_blocks, log_out

OFFLINE = {"frameworks": True, "HF_HUB_OFFLINE": 1, "HF_HUB_DISABLE_TELEMETRY": 1}
MANY = """
    pool.report(*block(3 * MIB))  # lasts
    early = block(2 * MIB); pool.report(*early)  # freed late
    for number in range(50_000):
        made = block(512 * (1 + number % 97))
        if number % 2:
            pool.report(*made)  # odd
        else:
            pool.report(*made)  # even
        pool.report(*freeing(made))
    pool.report(*freeing(early))
    os.kill(os.getpid(), signal.SIGKILL)
"""


def events_of(snapshot, *actions):
    return [event for event in snapshot["device_traces"][0] if event["action"] in actions]


@pytest.mark.parametrize("under", [[], [CUDACLEAN, "run", "--"]], ids=["preload", "run"])
def test_after_sigkill_the_last_events_have_their_sizes_and_lines(lab, under):
    argv = job(lab, WITH_POOL, MANY)
    began = time.time()
    lab.run([*under, *argv], shim=not under, **POOL)
    if under:
        log_out(lab)
    snapshot = exported(lab, "--pid", jobs(lab)[0]["pid"])
    made, freed = events_of(snapshot, "alloc"), events_of(snapshot, "free_completed")
    assert len(made) + len(freed) == 65_535
    lines = [line_of(argv[1], mark) for mark in ("# even", "# odd")]
    expected = [(512 * (1 + n % 97), lines[n % 2]) for n in range(50_000 - len(made), 50_000)]
    for events in (made, freed[:-1]):
        assert [(event["size"], event["frames"][0]["line"]) for event in events] == expected
    times = [event["time_us"] / 1e6 for event in snapshot["device_traces"][0]]
    assert times == sorted(times) and began < times[0] < times[-1] < time.time()

    (lasting,) = live_blocks(snapshot)
    for one, size, mark in ((lasting, 3 * MIB, "# lasts"), (freed[-1], 2 * MIB, "# freed late")):
        assert (one["size"], one["frames"][0]["line"]) == (size, line_of(argv[1], mark))


def test_a_busy_job_can_be_exported_again_and_again(lab):
    code = """
        import collections
        pool.report(*block(3 * MIB))
        recent = collections.deque()
        for number in itertools.count():
            recent.append(block(1024)); pool.report(*recent[-1])
            if number >= 100:
                pool.report(*freeing(recent.popleft()))
            if number == 40_000:
                gpu.say("ready")
    """
    busy = lab.start(job(lab, WITH_POOL, code), **POOL)
    busy.line()
    for _ in range(5):
        snapshot = exported(lab, "--pid", busy.pid)
        addresses = [event["addr"] for event in events_of(snapshot, "alloc")]
        assert addresses == list(range(addresses[0], addresses[-1] + 1, 512))
        held = sum(block["size"] for block in live_blocks(snapshot)) - 3 * MIB
        assert len(addresses) > 10_000 and 49 * 1024 <= held <= 103 * 1024
    assert busy.end(signal.SIGKILL) == -signal.SIGKILL


def test_the_files_do_not_grow_with_the_steps(lab):
    def sizes(steps):
        code = f"for _ in range({steps}): made = block(512); pool.report(*made); pool.report(*freeing(made))"  # noqa: E501
        pid = lab.run(job(lab, WITH_POOL, code, "gpu.alloc(1 << 40)"), **POOL).pid
        files = [*lab.ledgers.glob(f"{pid}-*"), *lab.history.glob(f"ledgers/{pid}-*")]
        return sorted(file.stat().st_size for file in files)

    assert sizes(100) == sizes(100_000) != []


def test_where_room_is_short_the_ring_gives_way_to_the_sums(lab):
    code = "for _ in range(5000): pool.report(*block(512))"
    for limit, events in ((800_000, 4095), (100_000, 0)):
        result = lab.run(["prlimit", f"--fsize={limit}", *job(lab, WITH_POOL, code)], **POOL)
        assert (result.stderr, lab.process(result.pid)["tensors"]["live_count"]) == ("", 5000)
        if events:
            snapshot = exported(lab, "--pid", result.pid)
            assert len(events_of(snapshot, "alloc")) == events
    refused = lab.cudaclean("export", "--pid", result.pid, "-o", "x")
    assert (refused.returncode, "short of room" in refused.stderr) == (2, True)


def test_bad_usage_names_its_cause(lab):
    pid = lab.run(job(lab, "gpu.alloc(MIB)")).pid
    for words, cause in (
        (["--pid", pid], "name a file"),
        (["-o", "x"], "--pid"),
        (["--pid", pid, "-o", "x", "--format", "chrome"], "not pytorch or pprof"),
        (["--pid", pid, "-o", "x"], "made no tensor"),
        (["--pid", 1, "-o", "x"], "has no ledger"),
    ):
        result = lab.cudaclean("export", *words)
        assert (result.returncode, cause in result.stderr) == (2, True), result.stderr
    assert not (lab.folder / "x").exists()


@pytest.mark.torch
def test_the_events_are_those_of_pytorchs_recorder(lab):
    theirs = lab.folder / "theirs.json"
    result = lab.run([TORCH_PYTHON, PROGRAMS / "export/recorded.py", theirs], **OFFLINE)
    assert result.returncode == -signal.SIGKILL, result.stderr
    ours = events_of(exported(lab, "--pid", result.pid), "alloc", "free_requested")
    recorded = json.loads(theirs.read_text())
    assert (len(ours), len(recorded) > 100_000) == (pytest.approx(65_535, rel=0.01), True)
    with_stacks = 0
    for one, (action, address, size, frames) in zip(reversed(ours), reversed(recorded)):
        assert (one["action"], one["addr"]) == (action, address)
        # PyTorch records what was asked for, and reports the block that it gave.
        assert size <= one["size"] < size + (512 if size <= MIB - 1024 else 2 * MIB)
        if action == "alloc" and frames:
            with_stacks += 1
            assert [[f["filename"], f["line"], f["name"]] for f in one["frames"]] == frames
    assert with_stacks > 15_000


@pytest.mark.torch
def test_a_trainer_that_ran_out_is_explained_after_logout(tmp_path):
    lab = Lab(tmp_path, [4 * GIB])
    try:
        failed = lab.run([TORCH_PYTHON, PROGRAMS / "export/trainer.py"], timeout=240, **OFFLINE)
        assert (failed.returncode, "OutOfMemoryError" in failed.stderr) == (1, True)
        log_out(lab)
        assert [(one["pid"], one["cause"]) for one in jobs(lab)] == [(failed.pid, "large-step")]
        shown = lab.cudaclean("oom").stdout
        assert [w for w in ("weights", "optimizer", "activations", "Fix:") if w not in shown] == []

        snapshot = exported(lab)
        trace = snapshot["device_traces"][0]
        (refusal,) = events_of(snapshot, "oom")
        assert refusal["frames"][-1]["line"] == line_of(PROGRAMS / "export/trainer.py", "# trains")
        assert len(trace) - trace.index(refusal) < 100
        roles = {event["user_metadata"] for event in events_of(snapshot, "alloc")}
        assert roles == {"weights", "gradients", "optimizer", "activations", "other"}

        for action in ("stats", "trace", "trace_plot", "segment_plot"):
            tool = [TORCH_PYTHON, "-m", "torch.cuda._memory_viz", action, "snapshot.pickle"]
            result = lab.run(tool + ["-o", "plot.html"] * action.endswith("plot"), shim=False)
            assert result.returncode == 0, result.stderr
            assert ("raise OutOfMemoryError" in result.stdout) == (action == "trace")
    finally:
        lab.close()
