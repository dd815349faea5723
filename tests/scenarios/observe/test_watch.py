"""The inspector's --watch, through a terminal emulator."""

import json
import signal

import pytest
from lab import INSPECT, wait_until
from programs.inspect.terminal import Terminal

WATCH = [INSPECT, "--watch", "--interval", "50ms"]
LEAVE = b"\x1b[?7h\x1b[?25h\x1b[?1049l"


def start_job(lab):
    job = lab.start(lab.script("import gpu; gpu.start(); gpu.say('ready'); input()"))
    job.line()
    return job


def test_it_keeps_its_header_scrolls_and_quits(lab):
    terminal = Terminal(lab, WATCH, lines=8)
    terminal.shows("Press q")
    jobs = [start_job(lab) for _ in range(12)]
    header = terminal.shows("Lines 1 to 6 of 1")[0]
    assert header.split()[0] == "PID" and b"\x1b[1mGPU 0" in terminal.written
    for keys, first in ("\x1b[B", 2), (" ", 8), ("k", 7), ("\x1b[5~", 1):
        terminal.press(keys)
        assert terminal.shows(f"Lines {first} to")[0].split() == header.split()
    terminal.press("G")
    terminal.shows("By user")
    terminal.resize(80, 40)
    terminal.shows(f" {jobs[0].pid} ")
    assert not terminal.echoes()
    terminal.press("q")
    terminal.at_the_end()
    assert terminal.job.returncode == 0
    assert terminal.echoes() and terminal.written.endswith(LEAVE)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_the_terminal_as_it_was(lab, how):
    terminal = Terminal(lab, WATCH)
    terminal.shows("Press q")
    terminal.job.send_signal(how)
    terminal.at_the_end()
    assert terminal.job.returncode == -how
    assert terminal.echoes() and LEAVE in terminal.written


def test_it_can_be_stopped_and_resumed(lab):
    script = 'set -m; "$@"; echo stopped; read -r; fg'
    terminal = Terminal(lab, ["bash", "-c", script, "bash", *WATCH])
    terminal.shows("Press q")
    terminal.press("\x1a")
    terminal.shows("stopped")
    assert terminal.echoes() and LEAVE in terminal.written
    terminal.press("\n")
    wait_until(lambda: terminal.lines() and not terminal.echoes())
    terminal.press("q")
    terminal.at_the_end()
    assert terminal.job.returncode == 0 and terminal.echoes()


def test_problems_stay_on_the_screen(lab):
    Terminal(lab, WATCH, CUDASIM_FAULTS="nvmlInit=error:9").shows("NVML gave error 9")


def test_a_pipe_gets_one_view_after_another(lab):
    job = lab.start([*WATCH, "--json"], shim=False)
    assert [json.loads(job.line())["schema"] for _ in range(2)] == [1, 1]
    job = lab.start(WATCH, shim=False)
    assert [job.line()[:5] for _ in range(10)].count("GPU 0") > 1
