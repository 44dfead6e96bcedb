"""fetch_micromamba.py FOLDER: installs conda-forge's micromamba into FOLDER/conda, with py-rattler."""

import asyncio
import sys
from pathlib import Path

import rattler


async def fetch(folder: Path) -> None:
    packages = await rattler.solve(
        ["conda-forge"],
        ["micromamba=2"],
        gateway=rattler.Gateway(cache_dir=folder / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(packages, folder / "conda", cache_dir=folder / "packages", show_progress=False)


if __name__ == "__main__":
    asyncio.run(fetch(Path(sys.argv[1])))
