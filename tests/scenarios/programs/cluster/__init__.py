"""What the cluster tests share: Debian's servers, and namespaces to run things in."""

import contextlib
import functools
import http.client
import os
import socket
import subprocess
from pathlib import Path

from lab import PATIENCE

HERE = Path(__file__).resolve().parent
CLUSTER_FILES = HERE.parents[3] / "tools/cluster"
IS_ROOT = os.geteuid() == 0
UNSHARE = ["unshare"] if IS_ROOT else ["unshare", "--map-current-user", "--keep-caps"]
NSENTER = ["nsenter"] if IS_ROOT else ["nsenter", "--user", "--preserve-credentials"]


@functools.lru_cache(maxsize=None)
def servers():
    """The usr folder of the unpacked packages."""
    return Path(subprocess.check_output([HERE / "unpack_servers.sh"], text=True).strip()) / "usr"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def get(port, path="/metrics"):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, PATIENCE)) as client:
        client.request("GET", path)
        return client.getresponse().read().decode()
