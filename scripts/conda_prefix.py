"""Install pinned conda-forge packages into a folder, without conda or root."""

import argparse
import asyncio
import os
from pathlib import Path

from rattler import Platform, VirtualPackage, install, solve


async def create_prefix(prefix: Path, specs: list[str], platform: Platform) -> None:
    platforms = [platform, Platform("noarch")]
    records = await solve(["conda-forge"], specs, platforms=platforms, virtual_packages=VirtualPackage.detect())
    await install(records, target_prefix=prefix, platform=platform, show_progress=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", type=Path)
    parser.add_argument("specs", type=Path, help="a file with one package a line")
    parser.add_argument("--platform", type=Platform, default=Platform.current(), help="such as linux-aarch64")
    arguments = parser.parse_args()
    lines = arguments.specs.read_text(encoding="utf-8").splitlines()
    specs = [line for line in lines if line and not line.startswith("#")]
    asyncio.run(create_prefix(arguments.prefix.resolve(), specs, arguments.platform))
    # rattler's threads can outlive the install, and abort an interpreter that is shutting down.
    os._exit(0)


if __name__ == "__main__":
    main()
