"""%load_ext cudaclean"""

from __future__ import annotations

import contextlib
import os
import re
from typing import Any

from IPython.core.error import UsageError

from . import _frameworks, _notebook, _shim
from ._free import free
from ._install import warn_of_no_shim
from ._snapshot import Mark, group_by_site, group_tensors, list_sites, tensors_first
from ._text import format_size

FREE_OPTIONS = {"--end-workers": "end_workers", "--destroy-contexts": "destroy_contexts"}


def gpu(line: str) -> None:
    """Who holds GPU memory. `%gpu self` adds this kernel's allocations; other words go to
    cudaclean-inspect."""
    words = ["--pid", str(os.getpid())] if line.strip() == "self" else line.split()
    if "--watch" in words:
        raise UsageError("--watch needs a terminal")
    try:
        print(_notebook.name_cells(_shim.inspect(*words)), end="")
    except OSError as error:
        raise UsageError(str(error)) from None


def gpu_free(line: str) -> None:
    """cudaclean.free(). Takes --end-workers and --destroy-contexts: see help(cudaclean.free)."""
    if not set(line.split()) <= set(FREE_OPTIONS):
        raise UsageError(f"%gpu_free takes only {' and '.join(FREE_OPTIONS)}")
    print(free(**{FREE_OPTIONS[word]: True for word in line.split()}))


def _signed(size: int) -> str:
    return ("+" if size >= 0 else "") + format_size(size)


def _describe_change(start: Mark) -> str:
    now = Mark.now()
    tensors = f"tensors {_signed(now.tensor_bytes - start.tensor_bytes)}"
    if not _shim.is_loaded():
        warn_of_no_shim("only PyTorch's and CuPy's tensors are counted")
        return tensors
    head = f"GPU memory {_signed(now.live_bytes - start.live_bytes)}"
    head += f", peak {format_size(_shim.status().recent_peak_bytes)}"
    head += f", {tensors}" if _frameworks.bytes_reserved() else ""
    ledger = _shim.own_ledger() or {"allocations": []}
    new = group_by_site(one for one in ledger["allocations"] if one["serial"] > start.serial)
    lines = group_tensors(ledger, _shim.tensors_since(start.tensor_clock))
    return "\n".join([head, *list_sites(tensors_first(lines, new))])


def _name_cell(info: Any) -> None:
    """Its file is on no disk, and the shim cannot ask Python at the moment of a failure."""
    number = _notebook.cells_so_far() + bool(info.store_history)
    with contextlib.suppress(Exception):  # IPython is about to show why it cannot read the cell
        # It drops blank lines at the start, as IPython does before it numbers the lines.
        text = re.sub(r"\A\s*\n", "", info.raw_cell)
        _shim.name_cell(_notebook.file_of_cell(info.raw_cell), f"In[{number}]", text)


def register(shell: Any) -> None:
    def gpu_change(_line: str, cell: str) -> None:
        """Runs the cell, and shows the change that it made, by line."""
        start = Mark.now()
        _shim.reset_peak()
        result = shell.run_cell(cell)
        print(_describe_change(start))
        if not result.success:  # so that "run all" stops here; the traceback has been shown
            raise UsageError("the cell failed")

    shell.events.register("pre_run_cell", _name_cell)
    shell.register_magic_function(gpu)
    shell.register_magic_function(gpu_free)
    shell.register_magic_function(gpu_change, "cell")
