"""dead_mount.py OPERATION COMMAND...: runs the command with a FUSE mount at ./mount, whose server
leaves each such request unanswered until ./answer exists. Needs a mount namespace.

GETATTR hangs whoever looks at a file there, so the command gets one, open for writing. READ keeps a
reader in state D, even after SIGKILL. FLUSH holds up the last close of a process that is dying."""

import ctypes
import os
import select
import struct
import subprocess
import sys
import threading

LOOKUP, FORGET, OPEN, FLUSH, INIT, INTERRUPT = 1, 2, 14, 25, 26, 36
OPERATIONS = {"GETATTR": 3, "READ": 15, "FLUSH": FLUSH}
ENOSYS, DIRECT_IO = 38, 1
ATTRIBUTES = struct.pack("6Q10I", 2, 0, 0, 0, 0, 0, 0, 0, 0, 0o100666, 1, 0, 0, 0, 4096, 0)
ANSWERS = {
    INIT: struct.pack("4I", 7, 23, 0, 0).ljust(64, b"\0"),
    LOOKUP: struct.pack("4Q2I", 2, 0, 0, 0, 0, 0) + ATTRIBUTES,
    OPEN: struct.pack("Q2I", 0, DIRECT_IO, 0),
}


def serve(device, stalled):
    def answer(unique, body):
        os.write(device, struct.pack("IiQ", 16 + len(body), 0 if body else -ENOSYS, unique) + body)

    waiting = []
    while True:
        while waiting and os.path.exists("answer"):
            answer(waiting.pop(), b"")
        if not select.select([device], [], [], 0.05)[0]:
            continue
        _, operation, unique = struct.unpack_from("IIQ", os.read(device, 1 << 20))
        if operation == stalled:
            waiting.append(unique)
            open("stalled", "w").close()
        elif operation not in (FORGET, INTERRUPT):
            answer(unique, ANSWERS.get(operation, b""))


def main(operation, *command):
    os.mkdir("mount")
    device = os.open("/dev/fuse", os.O_RDWR)
    options = f"fd={device},rootmode=40000,user_id=0,group_id=0".encode()
    assert ctypes.CDLL(None).mount(b"dead", b"mount", b"fuse", 0, options) == 0
    threading.Thread(target=serve, args=(device, OPERATIONS[operation]), daemon=True).start()
    files = [os.open("mount/model.pt", os.O_WRONLY)] if operation == "GETATTR" else []
    os._exit(subprocess.run(command, pass_fds=files, check=False).returncode)


main(*sys.argv[1:])
