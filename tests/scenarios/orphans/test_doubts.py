"""Forged notes, reused PIDs, deep chains and hidden ancestors: when in doubt, the job lives."""

from pathlib import Path

import pytest
from lab import alive, wait_until
from programs.orphans import CONTAINER, KERNELS, WORK, Family, let_the_watchers_look, reap


def note_of(pid):
    variables = Path(f"/proc/{pid}/environ").read_text().split("\0")
    (note,) = [entry for entry in variables if entry.startswith("CUDACLEAN_LAUNCHER=")]
    return note.partition("=")[2]


def test_a_note_that_was_not_written_for_a_process_does_not_end_it(lab):
    launcher = Family(lab, f"rank[ {WORK} ] stay")
    rank = launcher.next_pid()
    real = note_of(rank)
    for_any_child = "0:0:" + real.split(":", 2)[2]
    notes = [real, for_any_child, real[:-3], real * 2, "", "x", ":" * 10, "-1:" * 10, "9" * 9999]
    notes += ["0:0:0:1:1:0:0:0:4000000:2:", f"{2**64}:" * 10, f"0:0:-1:0:1:0:0:0:{rank}:2:"]
    before = [Family(lab, WORK, CUDACLEAN_LAUNCHER=note) for note in notes]
    jobs = [family.next_pid() for family in before]
    launcher.kill_launcher()
    wait_until(lambda: not alive(rank))
    after = [Family(lab, WORK, CUDACLEAN_LAUNCHER=note) for note in notes]
    jobs += [family.next_pid() for family in after]
    let_the_watchers_look(lab)
    assert reap(lab, "--yes")["holders"] == []
    assert all(map(alive, jobs))
    assert {family.job.messages() for family in before + after} == {""}


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(("ending", "lives"), [("leave", True), ("die", False)])
def test_a_process_that_reuses_a_launchers_pid_changes_nothing(lab, kernel, ending, lives):
    """The newcomer is the opposite of the launcher: a killed zombie, or alive."""
    init = lab.script(f"""
        import os, subprocess, sys, time
        launcher = subprocess.Popen(sys.argv[1:])
        launcher.wait()
        open("/proc/sys/kernel/ns_last_pid", "w").write(str(launcher.pid - 1))
        newcomer = subprocess.Popen(["sleep", "600"])
        assert newcomer.pid == launcher.pid
        if {lives}:
            newcomer.kill()
        open("cue", "w")
        time.sleep(600)
    """)
    steps = f"mp-spawn[ fork[ pid cue {WORK} ] stay ] started {ending}"
    family = Family(lab, steps, kernel, [*CONTAINER, *init])
    family.next_pid()
    (lab.folder / "started").touch()
    if lives:
        family.next_pid()
        let_the_watchers_look(lab)
        assert (lab.sim.used() > 0, family.job.messages()) == (True, "")
    else:
        wait_until(lambda: "was killed" in family.job.messages())
        wait_until(lambda: lab.sim.used() == 0)


@pytest.mark.parametrize("shim", [True, False], ids=["preload", "no shim"])
def test_a_chain_a_thousand_deep(lab, shim):
    family = Family(lab, f"deep-rank[ {WORK} ] stay", shim=shim)
    worker = family.next_pid()
    let_the_watchers_look(lab)
    assert [holder["verdict"] for holder in lab.inspect()["holders"]] == ["in-use"]
    family.kill_launcher()
    if shim:
        wait_until(lambda: not alive(worker))
    else:
        assert [holder["verdict"] for holder in lab.inspect()["holders"]] == ["unsure"]


@pytest.mark.root
def test_an_ancestor_that_we_may_not_look_at_counts_as_running(lab):
    """With hidepid, /proc shows a process as little of a hidden ancestor as of a dead one."""
    hiding = ["unshare", "--pid", "--fork", "--mount-proc", "sh", "-c"]
    hiding += ['mount -o remount,hidepid=ptraceable /proc && setpriv "$@"; exit', "sh"]
    hiding += ["--bounding-set=-sys_ptrace", "sh", "-c", '"$@"; exit', "sh"]
    family = Family(
        lab, f"hide mp-spawn[ hide mp-spawn[ sees-parent {WORK} ] stay ] stay", before=hiding
    )
    assert family.job.line() == "False"
    family.next_pid()
    let_the_watchers_look(lab)
    assert (lab.sim.used() > 0, family.job.messages()) == (True, "")
