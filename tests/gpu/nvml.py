"""A GPU's memory, from NVML. By ctypes, as an offline machine may lack nvidia-ml-py."""

from __future__ import annotations

import ctypes

NOT_AVAILABLE = (1 << 64) - 1


class NvmlError(Exception):
    pass


class Memory(ctypes.Structure):
    _fields_ = [(name, ctypes.c_ulonglong) for name in ("total", "free", "used")]


class Process(ctypes.Structure):
    _fields_ = [("pid", ctypes.c_uint), ("bytes", ctypes.c_ulonglong)]


class Nvml:
    def __init__(self, library: str = "libnvidia-ml.so.1") -> None:
        try:
            self._library = ctypes.CDLL(library)
        except OSError as error:
            raise NvmlError(str(error)) from error
        self._call("nvmlInit_v2")

    def _call(self, name: str, *arguments: object) -> None:
        if result := getattr(self._library, name)(*arguments):
            raise NvmlError(f"{name} gave error {result}")

    def _text(self, name: str, *arguments: object) -> str:
        text = ctypes.create_string_buffer(96)
        self._call(name, *arguments, text, len(text))
        return text.value.decode()

    def _device(self, uuid: str) -> ctypes.c_void_p:
        device = ctypes.c_void_p()
        self._call("nvmlDeviceGetHandleByUUID", uuid.encode(), ctypes.byref(device))
        return device

    def driver_version(self) -> str:
        return self._text("nvmlSystemGetDriverVersion")

    def name(self, uuid: str) -> str:
        return self._text("nvmlDeviceGetName", self._device(uuid))

    def memory(self, uuid: str) -> Memory:
        memory = Memory()
        self._call("nvmlDeviceGetMemoryInfo", self._device(uuid), ctypes.byref(memory))
        return memory

    def _number(self, name: str, *arguments: object) -> int:
        number = ctypes.c_uint()
        self._call(name, *arguments, ctypes.byref(number))
        return number.value

    def count(self) -> int:
        return self._number("nvmlDeviceGetCount_v2")

    def minor(self, uuid: str) -> int:
        """The N of /dev/nvidiaN."""
        return self._number("nvmlDeviceGetMinorNumber", self._device(uuid))

    def processes(self, uuid: str) -> dict[int, int | None]:
        """The bytes of each PID, where NVML tells. By the first version, whose layout is fixed."""
        entries = (Process * 1024)()
        count = ctypes.c_uint(len(entries))
        name = "nvmlDeviceGetComputeRunningProcesses"
        self._call(name, self._device(uuid), ctypes.byref(count), entries)
        return {
            e.pid: None if e.bytes == NOT_AVAILABLE else e.bytes for e in entries[: count.value]
        }
