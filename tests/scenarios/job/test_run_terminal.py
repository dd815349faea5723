"""`cudaclean run` typed into an interactive shell on a pseudo-terminal."""

import os
import re
import select
import shlex
import time
from pathlib import Path

import pytest
from lab import CUDACLEAN, MIB, PATIENCE, alive, wait_until
from programs.run import rank

CTRL_C, CTRL_Z = "\x03", "\x1a"
PROMPT = "ready> "


class Terminal:
    def __init__(self, lab):
        self.master, slave = os.openpty()
        self.unread = ""
        shell = ["setsid", "--ctty", "bash", "--norc", "--noediting", "-i"]
        popen = {"stdin": slave, "stdout": slave, "stderr": slave, "start_new_session": False}
        lab.start(shell, popen=popen, shim=False, PS1=PROMPT, TERM="dumb", HISTFILE="")
        os.close(slave)
        self.expect(PROMPT)

    def type(self, keys):
        os.write(self.master, keys.encode())

    def expect(self, pattern):
        while not (found := re.search(pattern, self.unread)):
            assert select.select([self.master], [], [], PATIENCE)[0], self.unread
            self.unread += os.read(self.master, 65536).decode()
        self.unread = self.unread[found.end() :]
        return found

    def run(self, command, grace="0"):
        self.type(shlex.join([str(CUDACLEAN), "run", "--grace", grace, "--", *command]) + "\n")

    def pid(self):
        return int(self.expect(r"\n(\d+)\r")[1])

    def status(self):
        self.expect(PROMPT)
        self.type("echo status=$?\n")
        return int(self.expect(r"status=(\d+)\r")[1])


@pytest.fixture
def terminal(lab):
    made = Terminal(lab)
    yield made
    os.close(made.master)


def test_input_ctrl_z_and_fg(lab, terminal):
    terminal.run(
        lab.script("""
        import os, gpu
        gpu.start()
        gpu.say(os.getpid())
        for _ in range(2):
            gpu.say(input().upper())
    """)
    )
    pid = terminal.pid()
    terminal.type("one\n")
    terminal.expect("ONE")
    terminal.type(CTRL_Z)
    terminal.expect("Stopped")
    wait_until(lambda: ") T " in Path(f"/proc/{pid}/stat").read_text())
    terminal.type("fg\ntwo\n")
    terminal.expect("TWO")
    assert terminal.status() == 0


def test_ctrl_c_breaks_into_pdb(lab, terminal):
    terminal.run(
        lab.script("""
        import time, gpu
        gpu.start()
        going = True
        breakpoint()
        gpu.say("training")
        while going:
            time.sleep(0.01)
    """)
    )
    terminal.expect(r"\(Pdb\) ")
    terminal.type("continue\n")
    terminal.expect(r"\ntraining\r")
    terminal.type(CTRL_C)
    terminal.expect(r"\(Pdb\) ")
    # It may have stopped in any frame.
    terminal.type("import __main__ as job; job.time.sleep(0.5); job.going = False\ncontinue\n")
    assert terminal.status() == 0


@pytest.mark.parametrize("own_session", [False, True])
def test_each_ctrl_c_arrives_once(lab, terminal, own_session):
    terminal.run(
        lab.script(f"""
        import os, signal, gpu
        if {own_session}:
            os.setsid()
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        gpu.say(os.getpid())
        for pause in (0.2, 1.3, 0.2):  # so that the three are not in quick succession
            signal.sigwait([signal.SIGINT])
            gpu.say("twice" if signal.sigtimedwait([signal.SIGINT], pause) else "once")
    """)
    )
    terminal.pid()
    for _ in range(3):
        terminal.type(CTRL_C)
        assert terminal.expect("once|twice")[0] == "once"
    assert terminal.status() == 0


def test_three_ctrl_cs_end_a_frozen_job(lab, terminal):
    def press_three_times():
        pid = terminal.pid()
        for _ in range(3):
            terminal.type(CTRL_C)
            terminal.expect("SIGINT")
            time.sleep(0.2)  # as fingers do: signals that are pending together count as one
        return pid

    frozen = rank("handle=SIGINT,SIGTERM")
    terminal.type(shlex.join(frozen) + "\n")
    plain = press_three_times()
    terminal.type(CTRL_Z)
    terminal.expect(PROMPT)
    assert alive(plain)

    terminal.run(frozen, grace="0.2")
    press_three_times()
    terminal.expect("with SIGKILL")
    assert terminal.status() == 137
    assert lab.sim.used_by_pid() == {plain: 64 * MIB}


def test_ctrl_cs_cut_the_wait_for_a_worker_short(lab, terminal):
    command = ["sh", "-c", '"$@" & read line', "sh", *rank("session", "handle=SIGTERM")]
    terminal.run(command, grace="1h")
    terminal.pid()
    terminal.type("\n")
    terminal.expect("SIGTERM")
    for answer in ("Three more Ctrl-Cs", "with SIGKILL"):
        assert lab.sim.used() > 0
        for _ in range(3):
            terminal.type(CTRL_C)
            time.sleep(0.2)
        terminal.expect(answer)
    assert (terminal.status(), lab.sim.used()) == (0, 0)


def test_ctrl_c_ends_a_loop_of_jobs(terminal):
    job = shlex.join([str(CUDACLEAN), "run", "--", *rank()])
    terminal.type(f"for _ in 1 2; do {job}; done\n")
    terminal.pid()
    terminal.type(CTRL_C)
    assert terminal.status() == 130
