"""node.py run PLAN NUMBER: one process of a tree that test_random_endings.py has planned.

PLAN is a JSON list of nodes, in the folder where the tree leaves its files. Under the name "conda"
this is a wrapper, whose plain child is its worker.
"""

import contextlib
import json
import os
import signal
import socket
import sys
import threading
import time
from pathlib import Path

import gpu

PLAN = Path(sys.argv[2])
NODES, FOLDER = json.loads(PLAN.read_text()), PLAN.parent
PIECE, SAVE_SECONDS, PAUSE = bytes(1 << 14), 1.5, 1
busy = set()


def await_file(name):
    while not (FOLDER.parent / name).exists():
        time.sleep(0.1)


def set_handler(number, node):
    """It empties its checkpoint and pauses with no file open, so only its signal protects it."""
    owner, checkpoint = os.getpid(), FOLDER / f"checkpoint-{number}"

    def save(*_):
        if os.getpid() != owner:
            (FOLDER / f"stale-{number}").touch()
        elif "handler" in busy or (FOLDER / f"handled-{number}.mark").exists():
            (FOLDER / f"signalled-twice-{number}").touch()
            return
        else:
            busy.add("handler")
            (FOLDER / f"handled-{number}.mark").touch()
            checkpoint.write_text("")
            time.sleep(PAUSE)
            checkpoint.write_text("whole")
            busy.remove("handler")
        if node["handler"] == "exits":
            os._exit(0)

    checkpoint.write_text("whole")
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, save)


def save_in_bulk(number, kind, begun):
    """From before the tree's end until well after it."""
    result = FOLDER / f"save-{number}"
    result.write_text("cut")
    with contextlib.ExitStack() as stack:
        if kind == "socket":
            address = ("127.0.0.1", int(os.environ["STORE_PORT"]))
            write = stack.enter_context(socket.create_connection(address)).sendall
        else:
            write = stack.enter_context(open(FOLDER / f"{number}.data", "wb", 0)).write
        begun.set()
        until = None
        while until is None or time.monotonic() < until:
            write(PIECE)
            time.sleep(0.04)
            if until is None and (FOLDER.parent / "ended").exists():
                until = time.monotonic() + SAVE_SECONDS
    result.write_text("whole")
    busy.remove("save")


def start(number):
    node = NODES[number]
    kind = node["kind"]
    if kind == "fork":
        if os.fork() == 0:
            live(number)
        return
    if kind in ("mp-fork", "mp-spawn"):
        import multiprocessing

        return multiprocessing.get_context(kind[3:]).Process(target=live, args=[number]).start()
    import subprocess

    script = FOLDER.parent / "conda" if node["wraps"] else Path(__file__).resolve()
    command = [sys.executable, script, "run", PLAN, str(number)]
    env = dict(os.environ, LOCAL_RANK=str(number)) if "rank" in kind else dict(os.environ)
    if kind == "torchrun-rank":
        env.update(TORCHELASTIC_RUN_ID=str(os.getpid()), TORCHELASTIC_RESTART_COUNT="0")
    subprocess.Popen(
        ["nohup"] * (kind == "nohup") + command,
        env=env,
        start_new_session=kind in ("torchrun-rank", "session"),
        preexec_fn=(lambda: None) if kind == "forked-rank" else None,  # fork, and not vfork
    )


def take_memory():
    gpu.start()
    gpu.alloc(gpu.MIB)


def live(number):
    node = NODES[number]
    if node["cut"] == "setsid":
        os.setsid()
    if node["cut"] == "ignore-hup":
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
    if signal.getsignal(signal.SIGINT) == signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    if node["handler"]:
        set_handler(number, node)
    if node["cuda"] == "first":
        take_memory()
    for child in node["children"]:
        start(child)
    if node["cuda"] == "last":
        take_memory()
    gpu.say(number, os.getpid())
    await_file("begin")
    if node["save"]:
        busy.add("save")
        begun = threading.Event()
        threading.Thread(target=save_in_bulk, args=(number, node["save"], begun)).start()
        begun.wait()
    gpu.say("begun")
    if node["status"] is not None:
        await_file("end")
        os._exit(node["status"])
    await_file("ended")
    while busy:
        time.sleep(0.1)
    (FOLDER / f"done-{number}.mark").touch()
    while True:
        time.sleep(600)


if __name__ == "__main__":
    live(int(sys.argv[3]))
