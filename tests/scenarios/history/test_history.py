"""What `history` and `oom` still know once the ledgers are gone."""

import json
import os
import signal
import stat
import time

import pytest
from lab import CUDACLEAN, MIB, TORCH_PYTHON, alive, wait_until
from programs.history import RUNS_OUT, WAITS, job, jobs, launcher, log_out

RUN = [CUDACLEAN, "run", "--"]
SEGFAULT = "ctypes.string_at(0)"


def ends(one):
    return one["exit_status"], one["signal_name"]


def test_a_failure_is_explained_after_logout_only_with_the_history(lab):
    for history, status in (("off", 2), (lab.history, 0)):
        began = time.time()
        failed = lab.run(job(lab, RUNS_OUT), CUDACLEAN_HISTORY=history, SLURM_JOB_ID=77)
        log_out(lab)
        shown = lab.cudaclean("oom")
        assert shown.returncode == status, shown.stderr
    assert f"pid {failed.pid}, ran out of memory at {time.strftime('%F')}" in shown.stdout
    assert "  Fix: " in shown.stdout and "Asked by" in shown.stdout
    assert lab.cudaclean("oom", "--pid", failed.pid).stdout == shown.stdout

    (one,) = jobs(lab)
    assert began - 0.1 < one["started"] <= one["ended"] < time.time()
    assert (one["pid"], one["slurm_job"], one["peak_bytes"]) == (failed.pid, "77", 600 * MIB)
    assert (one["exit_status"], one["signal"], one["cause"]) == (1, None, "large-step")
    heading, row, reason = lab.cudaclean("history").stdout.splitlines()
    assert heading.split() == ["ENDED", "RAN", "USER", "SLURM", "PID", "PEAK", "HOW", "COMMAND"]
    assert "600.0 MiB  exit 1" in row and reason == f"  out of memory: {one['reason']}"


def test_after_a_reboot_the_history_reads_the_same(lab):
    lab.run(job(lab, RUNS_OUT))
    log_out(lab)
    before = jobs(lab), lab.cudaclean("oom").stdout
    (lab.folder / "boot").write_text("0" * 36)
    mount = 'mount --bind boot /proc/sys/kernel/random/boot_id && exec "$@"'
    rebooted = ["unshare", "-rmpf", "--mount-proc", "sh", "-c", mount, "sh", CUDACLEAN]
    (after,) = json.loads(lab.run([*rebooted, "history", "--json"], shim=False).stdout)["jobs"]
    assert (after["ended"], after["cause"]) == (before[0][0]["ended"], "large-step")
    assert lab.run([*rebooted, "oom"], shim=False).stdout == before[1]


@pytest.mark.parametrize(
    ("ending", "end"),
    [
        ("pass", (0, None)),
        ("sys.exit(3)", (3, None)),
        ("os._exit(4)", (4, None)),
        ("os.kill(os.getpid(), signal.SIGTERM)", (None, "SIGTERM")),
        ("signal.raise_signal(signal.SIGINT)", (None, "SIGINT")),
    ],
)
def test_the_preload_alone_saves_each_end_that_it_sees(lab, ending, end):
    lab.run(job(lab, "gpu.alloc(8 * MIB)", ending))
    log_out(lab)
    (one,) = jobs(lab)
    assert (ends(one), one["peak_bytes"], one["cause"]) == (end, 8 * MIB, None)
    assert jobs(lab, "--failed") == ([] if ending == "pass" else [one])


def test_a_running_job_is_not_listed_and_a_killed_one_is(lab):
    running = lab.start(job(lab, WAITS))
    running.line()
    wait_until(lambda: any(lab.history.glob("*.json")))
    assert jobs(lab) == []
    running.end(signal.SIGKILL)
    log_out(lab)
    (one,) = jobs(lab, "--failed")
    assert (one["pid"], ends(one), one["peak_bytes"]) == (running.pid, (None, None), 8 * MIB)
    assert "killed or crashed" in lab.cudaclean("history").stdout


@pytest.mark.parametrize("name", ["SIGKILL", "SIGSEGV", "SIGABRT"])
def test_run_and_the_kernel_name_a_signal_that_the_job_cannot(lab, name):
    dies = job(lab, f"os.kill(os.getpid(), signal.{name})")
    unreaped = lab.start(dies)
    wait_until(lambda: not alive(unreaped.pid))
    assert [ends(one) for one in jobs(lab)] == [(None, name)]
    unreaped.wait()
    assert [ends(one) for one in jobs(lab)] == [(None, None)]

    lab.run([*RUN, *dies], shim=False)
    assert f"killed by {name}" in lab.cudaclean("inspect", "--all").stdout
    log_out(lab)
    (one,) = jobs(lab)
    assert (one["signal"], one["signal_name"]) == (getattr(signal, name), name)


@pytest.mark.parametrize(
    ("under", "failure", "end", "cause"),
    [([], RUNS_OUT, (1, None), "large-step"), (RUN, SEGFAULT, (None, "SIGSEGV"), None)],
    ids=["preload", "run"],
)
def test_the_ranks_are_one_job_and_the_first_to_fail_comes_first(lab, under, failure, end, cause):
    code = f"""
        open(f"ready{{os.getppid()}}-{{rank}}", "w").close()
        while rank != 2 or not all(os.path.exists(f"ready{{os.getppid()}}-{{r}}") for r in (0, 1)):
            time.sleep(0.05)
        time.sleep(0.5)
        {failure}
    """
    for _ in range(2):
        lab.run([*under, *launcher(lab, code)], shim=not under)
    log_out(lab)
    latest, earlier = jobs(lab)
    assert latest["started"] > earlier["ended"]
    assert (latest["rank"], ends(latest), latest["cause"]) == (2, end, cause)
    assert [ends(one) for one in latest["processes"]] == [end, *[(None, "SIGTERM")] * 2]
    assert f"3 processes. The first to fail was rank 2 (pid {latest['pid']})" in (
        lab.cudaclean("history").stdout
    )


@pytest.mark.torch
def test_the_ranks_of_torchrun_are_one_job(lab):
    code = f"""
        time.sleep(1 if os.environ["RANK"] == "1" else 60)
        {RUNS_OUT}
    """
    torchrun = [TORCH_PYTHON, "-m", "torch.distributed.run", "--nproc-per-node", 2]
    loopback = ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0"]
    lab.run([*torchrun, *loopback, "--local-addr", "127.0.0.1", job(lab, code)[1]], frameworks=True)
    log_out(lab)
    (one,) = jobs(lab)
    ranks = [(p["rank"], *ends(p)) for p in one["processes"] if p["rank"] is not None]
    assert (one["rank"], ranks) == (1, [(1, 1, None), (0, None, "SIGTERM")])
    assert "rank 1" in lab.cudaclean("oom").stdout.splitlines()[0]


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_a_pools_worker_is_listed_by_its_jobs_command(lab, method):
    code = f"""
        import multiprocessing
        def work():
            import gpu; gpu.start(); gpu.alloc(1 << 40)
        if __name__ == "__main__":
            workers = [multiprocessing.get_context("{method}").Process(target=work) for _ in "ab"]
            [worker.start() for worker in workers], [worker.join() for worker in workers]
    """
    argv = lab.script(code)
    lab.run(argv)
    log_out(lab)
    (one,) = jobs(lab)
    assert (one["command"], len(one["processes"])) == (" ".join([*argv, "[worker]"]), 2)


def test_oom_passes_over_jobs_that_did_not_run_out_or_got_over_it(lab):
    assert "no job of yours" in lab.cudaclean("oom").stderr
    lab.run(job(lab, RUNS_OUT))
    failed = lab.run(job(lab, RUNS_OUT))
    recovers = f"try: {RUNS_OUT}\nexcept RuntimeError: gpu.alloc(MIB)"
    assert [lab.run(job(lab, code)).returncode for code in (recovers, "pass")] == [0, 0]
    for _ in range(2):
        assert f"pid {failed.pid}," in lab.cudaclean("oom").stdout
        assert [one["cause"] for one in jobs(lab)] == [None, None, "large-step", "large-step"]
        lab.ledgers.exists() and log_out(lab)
    for file in (lab.history / "ledgers").iterdir():
        file.unlink()
    assert "no longer has the details" in lab.cudaclean("oom").stdout
    refused = lab.cudaclean("export", "--pid", failed.pid, "-o", "x")
    assert (refused.returncode, "no ledger any more" in refused.stderr) == (2, True)


@pytest.mark.parametrize("words", [["--unattended"], ["--slurm-job", 7, "--yes"]])
def test_the_timer_and_the_epilog_save_what_was_killed_before_its_first_save(lab, words):
    killed = lab.run(job(lab, "gpu.alloc(MIB); os.kill(os.getpid(), 9)"))
    assert lab.cudaclean("reap", *words).stderr == ""
    log_out(lab)
    assert [(one["pid"], one["peak_bytes"]) for one in jobs(lab)] == [(killed.pid, MIB)]


def test_since_takes_spans_and_dates(lab):
    lab.run(job(lab))
    tomorrow = time.strftime("%F", time.localtime(time.time() + 90_000))
    counts = {" 1 hour": 1, "Yesterday": 1, "2020-01-31 18:00": 1, "0s": 0, f"{tomorrow}T00:00": 0}
    assert {text: len(jobs(lab, "--since", text)) for text in counts} == counts
    refused = lab.cudaclean("history", "--since", "31.1.2020")
    assert (refused.returncode, '"31.1.2020" is not a time' in refused.stderr) == (2, True)


@pytest.mark.parametrize(
    ("variable", "below"), [("HOME", ".local/state/cudaclean"), ("XDG_STATE_HOME", "cudaclean")]
)
def test_by_default_it_lies_in_the_users_state_folder_and_is_private(lab, variable, below):
    settings = {"CUDACLEAN_HISTORY": None, "XDG_STATE_HOME": None, variable: lab.folder / "home"}
    lab.run(job(lab, "os.umask(0)", RUNS_OUT), **settings)
    log_out(lab)
    folder = lab.folder / "home" / below
    modes = {stat.S_IMODE(path.stat().st_mode) for path in [folder, *folder.rglob("*")]}
    assert (modes, len(jobs(lab, **settings))) == ({0o700, 0o600}, 1)


@pytest.mark.parametrize("off", ["off", " False "])
def test_a_job_that_turns_it_off_is_in_no_history(lab, off):
    lab.run([*RUN, *job(lab, RUNS_OUT)], shim=False, CUDACLEAN_HISTORY=off, HOME=lab.folder)
    lab.cudaclean("reap", "--unattended")
    assert (jobs(lab), [*lab.folder.glob("**/*-*.json")]) == ([], [])


def test_a_command_stays_text(lab):
    lab.run([*job(lab), "\x1b[2J\n", os.fsdecode(b"\xff"), "größe"])
    log_out(lab)
    assert lab.cudaclean("history").stdout.endswith("\\x1b[2J\\x0a \ufffd größe\n")
