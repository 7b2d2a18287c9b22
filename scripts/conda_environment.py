"""Makes FOLDER a fresh environment with these packages from conda-forge. Needs no conda on the machine."""

import argparse
import asyncio
import os
import shutil
import sys
from pathlib import Path

import rattler


async def create(folder: Path, packages: list[str]) -> None:
    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], packages, virtual_packages=machine)
    shutil.rmtree(folder, ignore_errors=True)
    await rattler.install(records, folder, show_progress=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("packages", nargs="+")
    arguments = parser.parse_args()
    folder = arguments.folder.absolute()
    if folder.exists() and any(folder.iterdir()) and not (folder / "conda-meta").is_dir():
        sys.exit(f"{folder} holds something other than a conda environment, and was left alone")
    print(f"Installing {', '.join(arguments.packages)} from conda-forge into {folder}", file=sys.stderr)
    asyncio.run(create(folder, arguments.packages))
    os._exit(0)  # rattler's threads can crash an interpreter that shuts down under them


if __name__ == "__main__":
    main()
