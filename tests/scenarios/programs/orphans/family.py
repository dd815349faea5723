"""Takes the steps on its command line in order. `NAME[ ... ]` starts a child that takes those
inside the brackets. With no torch, it stands in for torchrun, a trainer or a notebook kernel."""

import ctypes
import os
import signal
import sys
import threading
import time

import gpu

PYTHON = [sys.executable, __file__]
TORCHRUN = {"TORCHELASTIC_RUN_ID": "none", "TORCHELASTIC_RESTART_COUNT": "0"}
BY_HAND = {"TORCHELASTIC_RUN_ID": "none"}
COMMANDS = {
    "rank": ([], TORCHRUN, True),
    "wrapped-rank": (["sh", "-c", '"$@"; exit', "sh"], TORCHRUN, True),
    "by-hand": ([], BY_HAND, False),
    "popen": ([], {}, False),
    "session": ([], {}, True),
    "nohup": (["nohup"], {}, False),
}
WORDS, NOTHING = (ctypes.c_char_p * 2)(b"true"), (ctypes.c_char_p * 1)()
libc = ctypes.CDLL(None)
children = []


def start(kind, steps):
    if kind in COMMANDS:
        import subprocess

        before, more, own_session = COMMANDS[kind]
        command, env = [*before, *PYTHON, *steps], {**os.environ, **more}
        children.append(subprocess.Popen(command, env=env, start_new_session=own_session).wait)
    elif kind == "thread":
        thread = threading.Thread(target=take, args=(steps,))
        thread.start()
        thread.join()
    elif kind == "fork":
        if (pid := os.fork()) == 0:
            take(steps)
            os._exit(0)
        children.append(lambda: os.waitpid(pid, 0))
    else:
        import multiprocessing

        worker = multiprocessing.get_context(kind[3:]).Process(target=take, args=(steps,))
        worker.start()
        children.append(worker.join)


def await_file(name):
    while not os.path.exists(name):
        time.sleep(0.01)


def checkpoint():
    with open("checkpoint", "wb", buffering=0) as file:
        gpu.say(os.getpid())
        for _ in range(100):
            file.write(b"x")
            time.sleep(0.01)


def reuse_descriptors():
    os.closerange(3, 256)
    for _ in range(3, 256):
        os.open(os.devnull, os.O_RDONLY)


def start_workers_late():
    """Spawned workers reach exec only at the cue."""
    import multiprocessing

    with open("late", "w") as file:
        file.write(f'#!/bin/sh\nuntil [ -e cue ]; do sleep 0.01; done\nexec {sys.executable} "$@"')
    os.chmod("late", 0o700)
    multiprocessing.set_executable("./late")


def on_term(work):
    signal.signal(signal.SIGTERM, lambda *_: work())


STEPS = {
    "cuda": lambda: (gpu.start(), gpu.alloc(gpu.MIB)),
    "cuinit": lambda: gpu.must(gpu.cuda.cuInit(0)),  # with no context, the driver has no thread
    "pid": lambda: gpu.say(os.getpid()),
    "stay": lambda: time.sleep(600),
    "cue": lambda: await_file("cue"),
    "join": lambda: children.pop()(),
    "setsid": os.setsid,
    "daemon": lambda: libc.daemon(1, 1),
    "leave": lambda: os._exit(0),
    "fail": lambda: os._exit(1),
    "quick-exit": lambda: libc.quick_exit(0),
    "_Exit": lambda: libc._Exit(0),
    "execv": lambda: libc.execv(b"/bin/true", WORDS),
    "execve": lambda: libc.execve(b"/bin/true", WORDS, NOTHING),
    "execvp": lambda: libc.execvp(b"true", WORDS),
    "execvpe": lambda: libc.execvpe(b"true", WORDS, NOTHING),
    "fexecve": lambda: libc.fexecve(os.open("/bin/true", os.O_RDONLY), WORDS, NOTHING),
    "execl": lambda: libc.execl(b"/bin/true", b"true", None),
    "execle": lambda: libc.execle(b"/bin/true", b"true", None, NOTHING),
    "execlp": lambda: libc.execlp(b"sh", b"sh", b"-c", b"exit 0", None),
    "end-main": lambda: libc.pthread_exit(None),
    "die": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "late": start_workers_late,
    "checkpoint": checkpoint,
    "reuse": reuse_descriptors,
    "note-term": lambda: on_term(lambda: gpu.say("term")),
    "leave-on-term": lambda: on_term(lambda: os._exit(0)),
}


def take(steps):
    steps = iter(steps)
    for step in steps:
        if not step.endswith("["):
            STEPS[step]()
            continue
        inside, depth = [], 1
        for word in steps:
            depth += word.endswith("[") - (word == "]")
            if depth == 0:
                break
            inside.append(word)
        start(step[:-1], inside)


if __name__ == "__main__":
    take(sys.argv[1:])
