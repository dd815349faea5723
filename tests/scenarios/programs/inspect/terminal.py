"""A command on a terminal of its own, as a terminal emulator shows it."""

import fcntl
import os
import pty
import select
import struct
import termios

import pyte
from lab import wait_until


class Terminal:
    def __init__(self, lab, argv, columns=80, lines=24, **settings):
        self.master, self.slave = pty.openpty()
        self.screen = pyte.Screen(columns, lines)
        self._stream = pyte.ByteStream(self.screen)
        self.written = b""
        self.resize(columns, lines)
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self.slave)
        settings = {"shim": False, "TERM": "xterm", "NO_COLOR": None, **settings}
        take = {"preexec_fn": lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)}
        self.job = lab.start(argv, popen={**streams, **take}, **settings)

    def resize(self, columns, lines):
        self.screen.resize(lines, columns)
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", lines, columns, 0, 0))

    def lines(self):
        while select.select([self.master], [], [], 0)[0]:
            data = os.read(self.master, 65536)
            self.written += data
            self._stream.feed(data)
        return [line.rstrip() for line in self.screen.display]

    def shows(self, text):
        """Waits for the text, and returns the screen."""
        return wait_until(lambda: text in "\n".join(seen := self.lines()) and seen)

    def at_the_end(self):
        wait_until(lambda: self.lines() and self.job.poll() is not None)
        return self.lines()

    def press(self, keys):
        os.write(self.master, keys.encode())

    def echoes(self):
        return bool(termios.tcgetattr(self.slave)[3] & termios.ECHO)
