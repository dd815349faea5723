"""Unpacks pinned conda-forge packages, with their licences: fetch_libraries.py LIST FOLDER"""

from __future__ import annotations

import asyncio
import json
import os
import shutil
import sys
from pathlib import Path

import rattler


async def unpack(specs: list[str], folder: Path) -> None:
    channel = os.environ.get("CUDACLEAN_CONDA_CHANNEL") or "conda-forge"
    solution = await rattler.solve(
        [channel], specs, virtual_packages=rattler.VirtualPackage.detect()
    )
    # The rest serves programs that come with the libraries, and has another C++ runtime.
    names = {spec.partition("=")[0] for spec in specs}
    wanted = [record for record in solution if record.name.normalized in names]
    await rattler.install(wanted, target_prefix=folder, show_progress=False)


def collect_licences(folder: Path) -> None:
    for path in (folder / "conda-meta").glob("*.json"):
        record = json.loads(path.read_text())
        about = Path(record["extracted_package_dir"]) / "info"
        target = folder / "licenses" / f"{record['name']}-{record['version']}"
        shutil.copytree(about / "licenses", target)


def main() -> None:
    listing, folder = Path(sys.argv[1]).read_text(), Path(sys.argv[2])
    specs = [line for line in listing.splitlines() if line and not line.startswith("#")]
    asyncio.run(unpack(specs, folder))
    collect_licences(folder)
    (folder / "complete").write_text(listing)


if __name__ == "__main__":
    main()
