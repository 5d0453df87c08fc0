"""Creates a conda-forge environment with py-rattler: rattler_create.py PREFIX SPEC..."""

import asyncio
import os
import sys

import rattler


async def create(prefix: str, specs: list[str]) -> None:
    wanted = [rattler.MatchSpec(spec, strict=False) for spec in specs]  # The strict form has no name=version=build.
    records = await rattler.solve(["conda-forge"], wanted, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, target_prefix=prefix, show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    asyncio.run(create(sys.argv[1], sys.argv[2:]))
    # py-rattler's threads can crash the interpreter's shutdown after the work is done.
    os._exit(0)
