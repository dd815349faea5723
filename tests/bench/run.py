"""Runs the named modules of goals/, or all. Each has `rows(lab)`, which yields measure.Row."""

import importlib
import sys
import tempfile
from pathlib import Path

from lab import Lab


def main(names):
    known = sorted(path.stem for path in (Path(__file__).parent / "goals").glob("*.py"))
    if set(names) - set(known):
        sys.exit(f"choose from: {', '.join(known)}")
    print("On the simulated driver, or one that does nothing.\n")
    print("| What | Ratio | Goal | Met | Measured |\n" + "| --- " * 5 + "|")
    for name in names or known:
        with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
            lab = Lab(Path(folder))
            try:
                for row in importlib.import_module(f"goals.{name}").rows(lab):
                    goal = ("", "")
                    if row.goal is not None:
                        goal = (f"{row.goal:g}", "yes" if row.ratio <= row.goal else "no")
                    cells = (row.what, f"{row.ratio:.3f}", *goal, row.detail)
                    print("|", " | ".join(cells), "|", flush=True)
            finally:
                lab.close()


if __name__ == "__main__":
    main(sys.argv[1:])
