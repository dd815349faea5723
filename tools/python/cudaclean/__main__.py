"""The commands. All but those for Jupyter are the native program's."""

from __future__ import annotations

import os
import sys

from ._install import program_path, replace_process


def main() -> None:
    words = sys.argv[1:]
    if words[:1] in (["install-kernel"], ["kernel"]):
        from . import _kernel

        return (
            _kernel.install(words[1:]) if words[0] == "install-kernel" else _kernel.run(words[1:])
        )
    try:
        replace_process([program_path(), *words], {**os.environ})
    except OSError as error:
        print(f"cudaclean: {error}", file=sys.stderr)
        sys.exit(2)


def inspect() -> None:
    sys.argv.insert(1, "inspect")
    main()


if __name__ == "__main__":
    main()
