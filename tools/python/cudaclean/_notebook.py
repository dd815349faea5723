"""IPython's cells and output history. It is never imported here."""

from __future__ import annotations

import re
import sys
from typing import Any, Callable, Mapping

CELL_FILE = re.compile(r"[^\s\"]*/ipykernel_\d+/\d+\.py|<ipython-input-\d+-\w+>")
LATEST = ("_", "__", "___")


def shell() -> Any:
    ipython = sys.modules.get("IPython")
    return ipython.get_ipython() if ipython is not None else None


def name_cells(text: str) -> str:
    """With In[5] in place of the file name that IPython made up for that cell."""
    lookup = getattr(getattr(shell(), "compile", None), "format_code_name", None)
    if lookup is None:
        return text
    return CELL_FILE.sub(lambda file: (lookup(file[0]) or ("", file[0]))[1], text)


def file_of_cell(code: str) -> str:
    """The file name that the code will have, if it is the next to be run."""
    ipython = shell()
    transformed = ipython.transform_cell(code)
    return str(ipython.compile.get_code_name(code, transformed, ipython.execution_count))


def cells_so_far() -> int:
    return len(shell().history_manager.input_hist_raw) - 1


def without_its_own_names(namespace: Mapping[str, object]) -> dict[str, object]:
    """Such as Out and _oh, which the kernel cannot do without."""
    own = shell().user_ns_hidden if shell() is not None else {}
    return {
        name: value
        for name, value in list(namespace.items())
        if name not in own or own[name] is not value
    }


def outputs() -> list[tuple[str, object]]:
    history = shell().history_manager.output_hist if shell() is not None else {}
    return [(f"Out[{number}]", value) for number, value in history.items()]


def drop_outputs(holds_memory: Callable[[object], bool]) -> tuple[int, ...]:
    """Removes those outputs from every place where IPython keeps them. Returns their numbers."""
    ipython = shell()
    if ipython is None:
        return ()
    history, hook = ipython.history_manager.output_hist, ipython.displayhook
    numbers = tuple(number for number, value in list(history.items()) if holds_memory(value))
    for number in numbers:
        value = history.pop(number)
        for names in (ipython.user_ns, ipython.user_ns_hidden):
            if names.get(f"_{number}") is value:
                del names[f"_{number}"]
    for name in LATEST:
        if holds_memory(value := getattr(hook, name)):
            # IPython stops updating these if its own and the namespace's differ.
            for names in (ipython.user_ns, ipython.user_ns_hidden, vars(hook)):
                if names.get(name) is value:
                    names[name] = ""
    last = ipython.last_execution_result
    if last is not None and holds_memory(last.result):
        last.result = None
    return numbers
