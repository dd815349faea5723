"""What the shim exports, and what lookups of those names give."""

import re
import subprocess

from lab import SHIM


def binutils(*words):
    return subprocess.run([*words, SHIM], check=True, capture_output=True, text=True).stdout


def exported():
    return {line.split()[-1] for line in binutils("nm", "-D", "--defined-only").splitlines()}


def wrapped():
    return {name.split("@")[0] for name in exported() if re.match("cu[A-Z]", name)}


def with_wrappers(text):
    """Lines that end in "library function", as they should read under the shim."""
    ours = wrapped()
    return [
        line.replace("libcuda.so.1", SHIM.name) if line.split()[-1] in ours else line
        for line in text.splitlines()
    ]
