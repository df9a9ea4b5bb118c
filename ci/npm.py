"""Unpack one package from npm's registry, with no npm on the machine.

Usage: npm.py FOLDER NAME VERSION INTEGRITY

INTEGRITY is the package's `dist.integrity`. The registry is the one that npm's variables or `.npmrc` files name.
"""

import base64
import hashlib
import io
import os
import sys
import tarfile
import urllib.request
from pathlib import Path

# What npm itself takes when nothing is configured.
DEFAULT_REGISTRY = "https://registry.npmjs.org"


def settings() -> dict[str, str]:
    """npm's settings: those of the user, then of this folder, then of the environment, of which the last win."""
    prefix = "npm_config_"
    variables = {key.lower(): value for key, value in os.environ.items()}
    given = {key.removeprefix(prefix): value for key, value in variables.items() if key.startswith(prefix)}
    found = {}
    for path in (Path(given.get("userconfig", Path.home() / ".npmrc")), Path(".npmrc")):
        for line in path.read_text(encoding="utf-8").splitlines() if path.is_file() else []:
            key, _, value = line.partition("=")
            found[key.strip()] = os.path.expandvars(value.strip().strip("\"'"))
    return found | given


def download(name: str, version: str) -> bytes:
    """The package's archive, from its scope's registry if it has one."""
    scope, _, bare_name = name.rpartition("/")
    configured = settings()
    registry = configured.get(f"{scope}:registry") or configured.get("registry") or DEFAULT_REGISTRY
    with urllib.request.urlopen(f"{registry.rstrip('/')}/{name}/-/{bare_name}-{version}.tgz", timeout=180) as reply:
        return bytes(reply.read())


def main(folder: str, name: str, version: str, integrity: str) -> None:
    """Download, check and unpack. The files end up in FOLDER/package."""
    archive = download(name, version)
    algorithm, _, digest = integrity.partition("-")
    if hashlib.new(algorithm, archive).digest() != base64.b64decode(digest):
        sys.exit(f"{name} {version} is not the package that was pinned: its {algorithm} differs")
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        # Python before 3.11.4 has no filters, and later ones warn without one. The checksum vouches for the paths.
        files.extraction_filter = getattr(tarfile, "data_filter", None)
        files.extractall(folder)


if __name__ == "__main__":
    if len(sys.argv) != 5:
        sys.exit(__doc__)
    main(*sys.argv[1:])
