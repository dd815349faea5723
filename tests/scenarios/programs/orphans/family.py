"""Takes the steps on its command line in order. `NAME[ ... ]` starts a child that takes those
inside the brackets, and `STEP:WORD` gives a step an argument. With no torch, it stands in for
torchrun, a trainer or a notebook kernel."""

import ctypes
import fcntl
import os
import signal
import socket
import sys
import termios
import threading
import time

import gpu

PYTHON = [sys.executable, __file__]
# Each value is filled in with the starter's PID and the child's number.
RANK = {"LOCAL_RANK": "{0}{1}", "WORLD_SIZE": "2"}
TORCHRUN = {**RANK, "TORCHELASTIC_RUN_ID": "{0}", "TORCHELASTIC_RESTART_COUNT": "0"}
SHELL = ["sh", "-c", '"$@"; exit', "sh"]
DEEP = 'n=$1; shift; [ "$n" = 0 ] || set -- sh -c "$0" "$0" $((n - 1)) "$@"; "$@"; exit'
COMMANDS = {
    "rank": ([], TORCHRUN, True),
    "wrapped-rank": (SHELL, TORCHRUN, True),
    "forked-rank": ([], RANK, False),
    "forked-wrapped-rank": (SHELL, RANK, False),
    "forked-popen": ([], {}, False),
    "error-file": ([], {"TORCHELASTIC_ERROR_FILE": "/tmp/error.json"}, True),
    "run-id": ([], {"TORCHELASTIC_RUN_ID": "none"}, True),
    "deep-rank": (["sh", "-c", DEEP, DEEP, "1000"], RANK, False),
    "local-rank": ([], RANK, False),
    "by-hand": ([], {"TORCHELASTIC_RUN_ID": "none"}, False),
    "popen": ([], {}, False),
    "shell": (SHELL, {}, False),
    "session": ([], {}, True),
    "nohup": (["nohup"], {}, False),
    "nohup-rank": (["nohup"], RANK, False),
    "session-rank": ([], RANK, True),
    "background-rank": (["sh", "-c", '"$@" & wait', "sh"], RANK, False),
}
WORDS, NOTHING = (ctypes.c_char_p * 2)(b"true"), (ctypes.c_char_p * 1)()
libc = ctypes.CDLL(None)
children, sockets = [], []


def start(kind, steps):
    if kind in COMMANDS:
        import subprocess

        before, more, own_session = COMMANDS[kind]
        more = {name: value.format(os.getpid(), len(children)) for name, value in more.items()}
        command, env = [*before, *PYTHON, *steps], {**os.environ, **more}
        shared = [each.fileno() for each in sockets if each.get_inheritable()]
        options = {"env": env, "start_new_session": own_session, "pass_fds": shared}
        if kind.startswith("forked-"):
            options["preexec_fn"] = lambda: None  # so that it does not use vfork
        child = subprocess.Popen(command, **options)
        children.append(child.wait)
    elif kind == "system":
        os.system(" ".join(f"'{word}'" for word in [*PYTHON, *steps]))
    elif kind == "posix-spawn-rank":
        os.posix_spawn(sys.executable, [*PYTHON, *steps], {**os.environ, "LOCAL_RANK": "1"})
    elif kind == "become-rank":
        os.environ["LOCAL_RANK"] = "1"
        os.execv(sys.executable, [*PYTHON, *steps])
    elif kind == "again":
        while True:
            take(steps)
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


def spin():
    while not os.path.exists("rest"):
        pass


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
    """Spawned workers say that they were started, and reach exec only at the cue."""
    import multiprocessing

    with open("late", "w") as file:
        file.write('#!/bin/sh\ncase "$*" in *spawn_main*) : >started ;; esac\n')
        file.write("until [ -e cue ]; do sleep 0.01; done\n")
        file.write(f'exec {sys.executable} "$@"')
    os.chmod("late", 0o700)
    multiprocessing.set_executable("./late")


def kill_fork_server():
    from multiprocessing.forkserver import _forkserver as server

    os.kill(server._forkserver_pid, signal.SIGKILL)
    os.waitpid(server._forkserver_pid, 0)


def open_store():
    server = socket.create_server(("127.0.0.1", 0))
    os.environ["MASTER_PORT"] = str(server.getsockname()[1])

    def serve():
        while True:
            sockets.append(server.accept()[0])
            sockets[-1].send(b".")

    threading.Thread(target=serve, daemon=True).start()


def meet_at_store():
    sockets.append(socket.create_connection(("127.0.0.1", int(os.environ["MASTER_PORT"]))))
    sockets[-1].recv(1)


def retitle():
    import setproctitle

    setproctitle.setproctitle("a title that is longer than the arguments were " * 20)


def on_term(work):
    signal.signal(signal.SIGTERM, lambda *_: work())


STEPS = {
    "cuda": lambda: (gpu.start(), gpu.alloc(gpu.MIB)),
    "cuinit": lambda: gpu.must(gpu.cuda.cuInit(0)),  # with no context, the driver has no thread
    "pid": lambda *name: gpu.say(*name, os.getpid()),
    "stay": lambda: time.sleep(600),
    "cue": lambda: await_file("cue"),
    "started": lambda: await_file("started"),
    "join": lambda: children.pop()(),
    "setsid": os.setsid,
    "setpgrp": os.setpgrp,
    "ignore-hup": lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN),
    "terminal": lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    "preload": lambda: os.environ.update(LD_PRELOAD=os.environ["PRELOAD"]),
    "be-rank-0": lambda: os.environ.update(LOCAL_RANK="0"),
    "spin": spin,
    "title": retitle,
    "store": open_store,
    "meet": meet_at_store,
    "share": lambda: sockets[-1].set_inheritable(True),
    "hide": lambda: libc.prctl(4, 0, 0, 0, 0),  # PR_SET_DUMPABLE
    "sees-parent": lambda: gpu.say(os.path.exists(f"/proc/{os.getppid()}/stat")),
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
    "kill-fork-server": kill_fork_server,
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
            name, *arguments = step.split(":")
            STEPS[name](*arguments)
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
