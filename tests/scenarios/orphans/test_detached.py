"""Healthy jobs, and jobs detached on purpose, are never ended."""

import json
import time

import pytest
from lab import alive, wait_until
from programs.orphans import CONTAINER, KERNELS, Family

WORK = "cuda pid stay"

# The launcher stays.
HEALTHY = {
    "rank of a thread that ended": f"thread[ rank[ {WORK} ] ] stay",
    "fork of a thread that ended": "cuda thread[ fork[ pid stay ] ] stay",
    "spawn of a thread that ended": f"thread[ mp-spawn[ {WORK} ] ] stay",
    "fork before CUDA": f"fork[ {WORK} ] stay",
    "forkserver worker": f"mp-forkserver[ {WORK} ] stay",
    "fork that reuses descriptors": "cuda fork[ reuse pid stay ] stay",
}
# The launcher leaves at the cue.
LEFT = {
    "server whose starter returns": f"popen[ {WORK} ] cue",
    "fork whose parent returns": f"fork[ {WORK} ] cue",
    "fork whose parent fails": f"fork[ {WORK} ] cue fail",
    "fork whose parent had CUDA": "cuda fork[ pid stay ] cue",
    "fork whose parent calls _exit": "cuda fork[ pid stay ] cue leave",
    "fork whose parent calls quick_exit": "cuda fork[ pid stay ] cue quick-exit",
    "fork whose parent calls execv": "cuda fork[ pid stay ] cue execv",
    "fork before CUDA whose parent calls execlp": f"fork[ {WORK} ] cue execlp",
    "daemon()": f"daemon {WORK}",
    "spawn whose parent leaves with 0": f"cuda mp-spawn[ {WORK} ] cue leave",
    "spawn that detached itself": f"mp-spawn[ setsid {WORK} ] cue leave",
    "variable set by hand": f"by-hand[ {WORK} ] cue",
    "rank's job outlives a normal finish": f"rank[ popen[ {WORK} ] cue ] join",
    "rank's fork outlives a normal finish": f"rank[ fork[ {WORK} ] cue ] join",
}
EXECS = [f"exec{form}" for form in ("l", "le", "lp", "v", "ve", "vp", "vpe")]
KILLED = {
    "plain child": f"popen[ {WORK} ] stay",
    "nohup": f"nohup[ {WORK} ] stay",
    "setsid": f"fork[ setsid {WORK} ] stay",
    "setsid after CUDA": "cuda fork[ setsid pid stay ] stay",
    "double fork": f"fork[ fork[ {WORK} ] ] stay",
    "rank's job in a new session": f"rank[ cuda session[ {WORK} ] stay ] stay",
    "rank's job under nohup": f"rank[ cuda nohup[ {WORK} ] stay ] stay",
    "fork of a rank's daemon": f"rank[ fork[ setsid fork[ {WORK} ] stay ] stay ] stay",
    "rank's fork in a new session": f"rank[ fork[ setsid {WORK} ] stay ] stay",
}


def assert_left_alone(lab, workers):
    """A worker that is abandoned later shows that the watchers have had their turn."""
    control = Family(lab, f"fork[ {WORK} ] stay")
    abandoned = control.next_pid()
    control.kill_launcher()
    wait_until(lambda: not alive(abandoned))
    time.sleep(0.3)
    assert [name for name, pid in workers.items() if not alive(pid)] == []
    names = {pid: name for name, pid in workers.items()}
    holders = json.loads(lab.cudaclean("reap", "--json").stdout)["holders"]
    assert [(names.get(holder["pid"]), holder["evidence"]) for holder in holders] == []


@pytest.mark.parametrize("kernel", KERNELS)
def test_nothing_healthy_or_detached_is_ended(lab, kernel):
    jobs = {**HEALTHY, **LEFT, **KILLED}
    families = {name: Family(lab, steps, kernel) for name, steps in jobs.items()}
    workers = {name: family.next_pid() for name, family in families.items()}
    (lab.folder / "cue").touch()
    for name in LEFT:
        assert families[name].job.end() == name.endswith("fails")
    for name in KILLED:
        families[name].kill_launcher()
    assert_left_alone(lab, workers)


@pytest.mark.parametrize("call", ["_Exit", "daemon", "fexecve", *EXECS])
def test_where_the_kernel_does_not_tell_a_parents_last_call_does(lab, call):
    family = Family(lab, f"cuda fork[ pid stay ] cue {call}", "no-pidfd")
    worker = family.next_pid()
    (lab.folder / "cue").touch()
    assert family.job.end() == 0
    assert_left_alone(lab, {call: worker})


@pytest.mark.parametrize(("word", "says"), [("off", 0), ("0", 0), ("No", 0), ("kill", 2)])
def test_orphans_off_does_nothing_and_a_bad_value_only_reports(lab, word, says):
    quiet = Family(lab, f"rank[ {WORK} ] stay", CUDACLEAN_ORPHANS=word)
    rank = quiet.next_pid()
    quiet.kill_launcher()
    control = Family(lab, f"rank[ {WORK} ] stay")
    abandoned = control.next_pid()
    control.kill_launcher()
    wait_until(lambda: not alive(abandoned))
    time.sleep(0.3)
    assert (alive(rank), len(quiet.job.messages().splitlines())) == (True, says)


def test_the_variable_set_by_hand_in_a_shell_that_is_killed(lab):
    shell = ["sh", "-c", 'TORCHELASTIC_RUN_ID=1 TORCHELASTIC_RESTART_COUNT=0 "$@" & wait', "sh"]
    family = Family(lab, WORK, before=shell)
    worker = family.next_pid()
    family.kill_launcher()
    assert_left_alone(lab, {"by hand": worker})


def test_the_launcher_is_pid_1(lab):
    kinds = ["rank", "mp-spawn", "mp-forkserver", "fork"]
    steps = " ".join(f"{kind}[ cuda pid cue pid ]" for kind in kinds) + " join" * len(kinds)
    family = Family(lab, steps, before=CONTAINER)
    workers = {family.next_pid() for _ in kinds}
    assert_left_alone(lab, {})
    (lab.folder / "cue").touch()
    assert {family.next_pid() for _ in kinds} == workers
    assert (family.job.end(), family.job.messages()) == (0, "")
