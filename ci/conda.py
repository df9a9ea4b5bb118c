"""Install conda-forge packages into a prefix, with no conda on the machine.

Usage: conda.py PREFIX SPEC...
"""

import asyncio
import os
import sys

from rattler import VirtualPackage, install, solve


async def create(prefix: str, specs: list[str]) -> None:
    """Solve for the packages and their dependencies, and link them into the prefix."""
    records = await solve(["conda-forge"], specs, virtual_packages=VirtualPackage.detect())
    await install(records, prefix, show_progress=False)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    asyncio.run(create(sys.argv[1], sys.argv[2:]))
    # The thread of rattler that reports the result still holds Python objects when the main thread wakes. If the
    # interpreter shuts down before that thread lets go, the process dies of a signal, with its work done.
    os._exit(0)
