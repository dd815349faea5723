"""Whoever ends a job: a log does not hold up TERM, and a checkpoint is whole before KILL."""

import sys

import pytest
from lab import CUDACLEAN, PROGRAMS
from programs.run import rank
from programs.work.enders import OUR_OWN_TERM, end_by_signal_to_run, end_by_signal_to_the_group

WHOLE = {f"shard{shard}.pt": 10 for shard in range(3)}


def trainer(log, save):
    return [sys.executable, PROGRAMS / "run/trainer.py", log, save]


def shards(lab):
    return {path.name: path.stat().st_size for path in lab.folder.glob("shard*")}


@pytest.mark.parametrize("log", ["train.log", "history"])
@pytest.mark.parametrize("end", [end_by_signal_to_run, end_by_signal_to_the_group, *OUR_OWN_TERM])
def test_term_comes_though_a_log_grows_and_every_shard_is_whole(lab, end, log):
    end(lab, trainer(log, "on-term"))
    assert "no TERM came" not in (lab.folder / log).read_text()
    assert (shards(lab), lab.sim.used()) == (WHOLE, 0)


def test_the_same_at_the_timeout(lab):
    words = ["--timeout", "3", "--grace", "0.3", "--", *trainer("train.log", "on-term")]
    result = lab.cudaclean("run", *words)
    assert "no TERM came" not in (lab.folder / "train.log").read_text()
    assert (result.returncode, shards(lab)) == (124, WHOLE)


@pytest.mark.parametrize("end", OUR_OWN_TERM)
def test_a_term_that_would_end_the_job_at_once_waits_for_its_checkpoint(lab, end):
    end(lab, trainer("train.log", "at-once"))
    assert "no TERM came" not in (lab.folder / "train.log").read_text()
    assert shards(lab) == WHOLE


def test_the_exit_deadline_waits_for_every_shard(lab):
    result = lab.run(trainer("train.log", "at-exit"), CUDACLEAN_EXIT_DEADLINE="700ms")
    assert (result.returncode, shards(lab)) == (124, WHOLE)


@pytest.mark.root
def test_a_file_on_a_dead_mount_does_not_hang_the_look(lab):
    mounted = ["unshare", "--mount", sys.executable, PROGRAMS / "run/dead_mount.py", "GETATTR"]
    victim = rank("handle=SIGTERM")
    job = lab.start(
        [*mounted, CUDACLEAN, "run", "--grace", "0.2", "--timeout", "2", *victim], shim=False
    )
    job.line()
    assert (job.end(), job.output(), lab.sim.used()) == (124, "SIGTERM\n", 0)
