"""Install conda-forge packages into a prefix, with no conda on the machine.

Usage: conda.py [--no-deps] PREFIX SPEC...

With --no-deps, only the named packages are installed, whatever they ask of the machine: the newest build of each.
"""

import asyncio
import os
import sys

from rattler import Gateway, MatchSpec, Platform, RepoDataRecord, VirtualPackage, install, solve

CHANNELS = ["conda-forge"]


async def newest(spec: str) -> RepoDataRecord:
    """Find the newest build that matches. No solver is asked, so a CUDA build needs no driver."""
    wanted = MatchSpec(spec)
    found = await Gateway().query(CHANNELS, [Platform.current(), Platform("noarch")], [wanted], recursive=False)
    records = [record for platform in found for record in platform if wanted.matches(record)]
    if not records:
        sys.exit(f"conda-forge has no package that matches '{spec}'")
    return max(records, key=lambda record: (record.version, record.build_number, record.build))


async def create(prefix: str, specs: list[str], with_dependencies: bool) -> None:
    """Choose the packages, and link them into the prefix."""
    if with_dependencies:
        records = await solve(CHANNELS, specs, virtual_packages=VirtualPackage.detect())
    else:
        records = [await newest(spec) for spec in specs]
    await install(records, prefix, show_progress=False)


if __name__ == "__main__":
    arguments = [argument for argument in sys.argv[1:] if argument != "--no-deps"]
    if len(arguments) < 2:
        sys.exit(__doc__)
    asyncio.run(create(arguments[0], arguments[1:], with_dependencies="--no-deps" not in sys.argv))
    # The thread of rattler that reports the result still holds Python objects when the main thread wakes. If the
    # interpreter shuts down before that thread lets go, the process dies of a signal, with its work done.
    os._exit(0)
