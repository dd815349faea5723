"""After cuInit, asks cuGetProcAddress for every exported function at every version."""

import ctypes
import re
from pathlib import Path

from driver import call, cuda, report, start

PER_THREAD_STREAM = 2

start()
newest = ctypes.c_int()
call("cuDriverGetVersion", ctypes.byref(newest))
versions = [v for v in range(2000, newest.value + 1, 10) if v % 1000 < 100]

maps = Path("/proc/self/maps").read_text()
library = Path(re.findall(r"/.*/libcuda\.so[.\d]*$", maps, re.MULTILINE)[0]).read_bytes()
words = {word.decode() for word in re.findall(rb"cu[A-Z]\w+(?=\0)", library)}
names = {word for word in words if hasattr(cuda, word)}
exports = {ctypes.cast(getattr(cuda, name), ctypes.c_void_p).value for name in names}

found, strangers = set(), set()
for name in {re.sub(r"(_v\d+)?(_pt[sd][zs])?$", "", name) for name in names}:
    for version in versions:
        for flags in (0, PER_THREAD_STREAM):
            pointer = ctypes.c_void_p()
            cuda.cuGetProcAddress(
                name.encode(), ctypes.byref(pointer), version, ctypes.c_uint64(flags)
            )
            if pointer.value:
                found.add(pointer.value)
                if pointer.value not in exports:
                    strangers.add(name)
report({"pointers": len(found), "not_exports": sorted(strangers)})
