"""Makes modules of the sources that the shim carries, without touching sys.modules."""

from __future__ import annotations

import builtins
import types
from typing import Any


def load(sources: str) -> types.ModuleType:
    """Each source starts with a form feed and its name, and imports only those before it.

    The first has the pause, in which the others are made.
    """
    package = types.ModuleType("cudaclean")

    def find(name: str, *others: Any, **named: Any) -> Any:
        is_relative = len(others) == 4 and others[3] > 0
        if not is_relative:
            return builtins.__import__(name, *others, **named)
        return getattr(package, name) if name else package

    def make(source: str) -> types.ModuleType:
        name, _, text = source.partition("\n")
        module = types.ModuleType(f"cudaclean.{name}")
        vars(module)["__builtins__"] = {**vars(builtins), "__import__": find}
        exec(compile(text, f"<cudaclean>/{name}.py", "exec"), vars(module))
        setattr(package, name, module)
        return module

    _, first, *others = sources.split("\f")
    pause = make(first).pause
    try:
        pause.begin()
        return list(map(make, others))[-1]
    finally:
        pause.end()
