"""The settings under which a job imports the Python package from the checkout."""

import os

from lab import BUILD, PROGRAMS, ROOT

PACKAGE = {
    "PYTHONPATH": f"{PROGRAMS}:{ROOT / 'tools/python'}",
    "PATH": f"{BUILD / 'bin'}:{os.environ['PATH']}",
}
