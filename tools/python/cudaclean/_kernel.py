"""A Jupyter kernel that has the shim and the magics."""

from __future__ import annotations

import argparse
import json
import sys
import tempfile
from pathlib import Path

from ._install import environment_with_shim, replace_process


def install(words: list[str]) -> None:
    parser = argparse.ArgumentParser(
        "cudaclean install-kernel",
        description="Install a Jupyter kernel for this Python, with the shim preloaded.",
        epilog="Example: cudaclean install-kernel --sys-prefix",
    )
    parser.add_argument("--name", default="cudaclean")
    parser.add_argument("--display-name", default="Python (cudaclean)")
    parser.add_argument("--prefix", help="install under this prefix, not for the user")
    parser.add_argument(
        "--sys-prefix",
        dest="prefix",
        action="store_const",
        const=sys.prefix,
        help="install in this Python environment",
    )
    options = parser.parse_args(words)
    try:
        import ipykernel  # noqa: F401
        from jupyter_client.kernelspec import KernelSpecManager
    except ImportError:
        parser.error("this Python has no ipykernel. Install it with: pip install ipykernel")
    # The kernel finds the shim at each start, and so outlasts an upgrade and keeps other preloads.
    spec = {
        "argv": [sys.executable, "-m", "cudaclean", "kernel", "-f", "{connection_file}"],
        "display_name": options.display_name,
        "language": "python",
        "metadata": {"debugger": True},
    }
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary, "kernel")
        folder.mkdir()
        (folder / "kernel.json").write_text(json.dumps(spec, indent=1))
        try:
            place = KernelSpecManager().install_kernel_spec(
                str(folder), options.name, user=options.prefix is None, prefix=options.prefix
            )
        except (OSError, ValueError) as error:
            parser.error(str(error))
    print(f'Installed the kernel "{options.display_name}" in {place}')


def run(words: list[str]) -> None:
    argv = [sys.executable, "-m", "ipykernel_launcher", "--ext=cudaclean", *words]
    replace_process(argv, environment_with_shim())
