"""Installs conda-forge packages where no conda is installed: conda_create.py PREFIX SPEC..."""

import asyncio
import os
import sys

import rattler


async def create(prefix: str, specs: "list[str]") -> None:
    records = await rattler.solve(
        ["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, target_prefix=prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(create(sys.argv[1], sys.argv[2:]))
    os._exit(0)  # rattler's threads can crash the interpreter as it shuts down
