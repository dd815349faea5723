#!/usr/bin/env python3
"""Creates a folder of simulated GPUs and reads what is charged to them.

See docs/internals/simulator.md.
"""

from __future__ import annotations

import argparse
import fcntl
import os
import re
import shlex
import struct
import time
from pathlib import Path
from typing import Iterator, Sequence
from uuid import UUID, uuid4

GIB = 1 << 30
_SITE = Path(__file__).resolve().parent / "site"

# The layout of common/state.h.
_MAGIC = b"CUDASIM1"
_MAX_GPUS = 16
_MAX_CLIENTS = 1024
_HEADER = struct.Struct("=8sii16x")
_GPU = struct.Struct("=Q16s16x")
_GPU_CONDITIONS = 24
_CLIENT = struct.Struct(f"=ii{_MAX_GPUS}Q{_MAX_GPUS}I{_MAX_GPUS}Q{_MAX_GPUS}IQQ")
_GONE = struct.Struct("=Q")  # the last field of a client
_SHARE = struct.Struct("=QQii")
_CLIENT_SIZE = _CLIENT.size + 256 * _SHARE.size
_CLIENTS = _HEADER.size + _MAX_GPUS * _GPU.size
_COMPUTE_MODES = {"default": 0, "prohibited": 2, "exclusive-process": 3}
_HEALTH = {"good": 0, "needs-reset": 1, "lost": 2, "remap-pending": 3}

_FLOCK = struct.Struct("hhqqi4x")
_F_OFD_GETLK = 36  # The fcntl module has it only from Python 3.9.


class Simulator:
    """A machine with one GPU for each capacity in `gpus`. With None, the one in `folder`."""

    def __init__(
        self,
        build_dir: str | os.PathLike[str],
        folder: str | os.PathLike[str],
        gpus: Sequence[int] | None = (GIB,),
    ) -> None:
        self.libraries = Path(build_dir).resolve() / "simulator"
        self.libcuda = self.libraries / "libcuda.so.1"
        self.nvml = self.libraries / "libnvidia-ml.so.1"
        self.folder = Path(folder).resolve()
        self._state = self.folder / "state"
        if gpus is not None:
            self._create(gpus)
        magic, self.gpu_count, _ = _HEADER.unpack(self._read(0, _HEADER.size))
        if magic != _MAGIC:
            raise ValueError(f"{self._state} is not a simulator's state")

    def env(self, frameworks: bool = False) -> dict[str, str]:
        """The variables to add to a process's environment.

        With `frameworks` the runtime, cuBLAS, cuDNN and NCCL are simulated too.
        """
        env = {"CUDASIM_DIR": str(self.folder)}
        search = [self.libraries]
        if frameworks:
            search.append(self.libraries / "libraries")
            env.update(CUDASIM_LIBRARIES=str(search[-1]), CUDASIM_SITE=str(_SITE))
            env.update(PYTHONPATH=_before("PYTHONPATH", [_SITE]))
        return {**env, "LD_LIBRARY_PATH": _before("LD_LIBRARY_PATH", search)}

    def capacities(self) -> list[int]:
        offsets = map(self._gpu_offset, range(self.gpu_count))
        return [_GPU.unpack(self._read(offset, _GPU.size))[0] for offset in offsets]

    def used(self, gpu: int | None = None) -> int:
        """The bytes that programs have allocated, on one GPU or on all. NVML shows more."""
        return sum(self.used_by_pid(gpu).values())

    def used_by_pid(self, gpu: int | None = None) -> dict[int, int]:
        """Those bytes for each creator, dead or alive, that has any."""
        used: dict[int, int] = {}
        for pid, where, size in self._charges():
            if size and gpu in (None, where):
                used[pid] = used.get(pid, 0) + size
        return used

    def uuid(self, gpu: int) -> str:
        """The UUID as NVML and CUDA_VISIBLE_DEVICES write it."""
        _, raw = _GPU.unpack(self._read(self._gpu_offset(gpu), _GPU.size))
        return f"GPU-{UUID(bytes=raw)}"

    def set_condition(
        self,
        gpu: int,
        *,
        compute_mode: str | None = None,
        bar1_full: bool | None = None,
        health: str | None = None,
    ) -> None:
        """Changes the conditions that are given, for running processes too."""
        values = (
            None if compute_mode is None else _COMPUTE_MODES[compute_mode],
            bar1_full,
            None if health is None else _HEALTH[health],
        )
        with open(self._state, "r+b", buffering=0) as state:
            for index, value in enumerate(values):
                if value is not None:
                    state.seek(self._gpu_offset(gpu) + _GPU_CONDITIONS + 4 * index)
                    state.write(struct.pack("=I", value))

    def _create(self, gpus: Sequence[int]) -> None:
        if len(gpus) > _MAX_GPUS:
            raise ValueError(f"at most {_MAX_GPUS} GPUs can be simulated")
        self.folder.mkdir(parents=True, exist_ok=True)
        for path in [*self._device_files(len(gpus)), self._state]:
            # New files, so that processes of an earlier machine in this folder keep the old ones.
            path.unlink(missing_ok=True)
            path.write_bytes(_MAGIC.ljust(4096, b"\0"))
        with open(self._state, "wb") as state:
            state.write(_HEADER.pack(_MAGIC, len(gpus), 0))
            for capacity in gpus:
                state.write(_GPU.pack(capacity, uuid4().bytes))
            state.truncate(_CLIENTS + _MAX_CLIENTS * _CLIENT_SIZE)

    def _device_files(self, gpu_count: int) -> Iterator[Path]:
        for suffix in ("ctl", "-uvm", *range(gpu_count)):
            yield self.folder / f"nvidia{suffix}"

    def _gpu_offset(self, gpu: int) -> int:
        if not 0 <= gpu < self.gpu_count:
            raise IndexError(f"there is no GPU {gpu}")
        return _HEADER.size + gpu * _GPU.size

    def _read(self, offset: int, size: int) -> bytes:
        with open(self._state, "rb", buffering=0) as state:
            return os.pread(state.fileno(), size, offset)

    def _alive(self, slot: int) -> bool:
        query = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, slot, 1, 0)
        for path in self._device_files(self.gpu_count):
            with open(path, "rb", buffering=0) as device:
                if _FLOCK.unpack(fcntl.fcntl(device, _F_OFD_GETLK, query))[0] != fcntl.F_UNLCK:
                    return True
        return False

    def _releasing(self, offset: int) -> bool:
        """Whether a client that is gone is still charged, as Board::Charged tells it."""
        *_, delay, gone = _CLIENT.unpack(self._read(offset, _CLIENT.size))
        now = time.monotonic_ns()
        if delay and not gone:
            with open(self._state, "r+b", buffering=0) as state:
                os.pwrite(state.fileno(), _GONE.pack(now), offset + _CLIENT.size - _GONE.size)
        return bool(now - (gone or now) < delay)

    def _charges(self) -> Iterator[tuple[int, int, int]]:
        """Yields the PID, GPU and bytes of each charge, with shared memory once."""
        seen = {0}
        with open(self._state, "rb", buffering=0) as state:
            _, _, clients_end = _HEADER.unpack(state.read(_HEADER.size))
            for slot in range(clients_end):
                offset = _CLIENTS + slot * _CLIENT_SIZE
                # Alive first: a slot is cleared before its next owner locks it.
                if not any(os.pread(state.fileno(), 4, offset)):
                    continue
                if not self._alive(slot) and not self._releasing(offset):
                    continue
                client = os.pread(state.fileno(), _CLIENT_SIZE, offset)
                pid, shares_end, *counts = _CLIENT.unpack_from(client)
                for gpu in range(self.gpu_count):
                    yield pid, gpu, counts[gpu]
                shares = client[_CLIENT.size :][: shares_end * _SHARE.size]
                for share, size, creator, gpu in _SHARE.iter_unpack(shares):
                    if share not in seen:
                        seen.add(share)
                        yield creator, gpu, size


def _before(variable: str, folders: Sequence[Path]) -> str:
    return ":".join(filter(None, [*map(str, folders), os.environ.get(variable)]))


def _sizes(text: str) -> list[int]:
    sizes = []
    for word in text.split(","):
        found = re.fullmatch(r"(\d+(?:\.\d+)?) *([MGT])(?:I?B)?", word.strip().upper())
        if found is None or float(found[1]) == 0:
            raise ValueError(f'"{word}" is not the size of a GPU. Give one for each, as in 80G,80G')
        sizes.append(int(float(found[1]) * 1024 ** (2 + "MGT".index(found[2]))))
    return sizes


def _open_or_create(build_dir: str, folder: Path, gpus: str | None) -> Simulator:
    """A folder keeps its GPUs, so that one command sees what another has left running."""
    wanted = None if gpus is None else _sizes(gpus)
    if not (folder / "state").exists():
        return Simulator(build_dir, folder, wanted or [80 * GIB] * 2)
    simulator = Simulator(build_dir, folder, None)
    if wanted not in (None, simulator.capacities()):
        raise ValueError(f"{folder} has other GPUs. Leave out --gpus, or use another folder")
    return simulator


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    env = commands.add_parser("env", help="open or make a device folder; print the shell's exports")
    env.add_argument("build_dir")
    env.add_argument("folder", type=Path)
    env.add_argument("--gpus", help="such as 512M,8G")
    used = commands.add_parser("used", help="print the bytes that programs have allocated")
    used.add_argument("folder")
    used.add_argument("--gpu", type=int)
    arguments = parser.parse_args()
    try:
        if arguments.command == "env":
            simulator = _open_or_create(arguments.build_dir, arguments.folder, arguments.gpus)
            for name, value in simulator.env(frameworks=True).items():
                print(f"export {name}={shlex.quote(value)}")
        else:
            print(Simulator(".", arguments.folder, None).used(arguments.gpu))
    except (OSError, ValueError) as error:
        parser.exit(2, f"cudasim: {error}\n")


if __name__ == "__main__":
    main()
