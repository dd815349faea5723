"""dead_mount.py FOLDER COMMAND...: runs the command with a file open for writing on a FUSE mount,
whose server leaves every later request for attributes unanswered. Needs a mount namespace."""

import ctypes
import os
import struct
import subprocess
import sys
import threading

LOOKUP, FORGET, GETATTR, OPEN, INIT, INTERRUPT = 1, 2, 3, 14, 26, 36
ENOSYS = 38
ATTRIBUTES = struct.pack("6Q10I", 2, 0, 0, 0, 0, 0, 0, 0, 0, 0o100666, 1, 0, 0, 0, 4096, 0)
ANSWERS = {
    INIT: struct.pack("4I", 7, 23, 0, 0).ljust(64, b"\0"),
    LOOKUP: struct.pack("4Q2I", 2, 0, 0, 0, 0, 0) + ATTRIBUTES,
    OPEN: bytes(16),
}


def serve(device):
    while request := os.read(device, 1 << 20):
        _, operation, unique = struct.unpack_from("IIQ", request)
        if operation not in (FORGET, GETATTR, INTERRUPT):
            body = ANSWERS.get(operation, b"")
            os.write(
                device, struct.pack("IiQ", 16 + len(body), 0 if body else -ENOSYS, unique) + body
            )


def main(folder, *command):
    device = os.open("/dev/fuse", os.O_RDWR)
    options = f"fd={device},rootmode=40000,user_id=0,group_id=0".encode()
    assert ctypes.CDLL(None).mount(b"dead", folder.encode(), b"fuse", 0, options) == 0
    threading.Thread(target=serve, args=(device,), daemon=True).start()
    file = os.open(f"{folder}/model.pt", os.O_WRONLY)
    os._exit(subprocess.run(command, pass_fds=[file], check=False).returncode)


main(*sys.argv[1:])
