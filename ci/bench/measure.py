"""Run a command, and measure what all its processes take. Linux only."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Usage:
    """What one run took."""

    wall: float
    processor: float
    peak_bytes: int


def family(pid: int) -> list[int]:
    """Return a process and its live descendants."""
    try:
        lists = [path.read_text(encoding="utf-8") for path in Path(f"/proc/{pid}/task").glob("*/children")]
    except OSError:
        return []
    return [pid] + [member for children in lists for child in children.split() for member in family(int(child))]


def peak_bytes(pid: int) -> int:
    """Return the largest resident size that a live process has had."""
    try:
        status = Path(f"/proc/{pid}/status").read_text(encoding="utf-8").splitlines()
    except OSError:
        return 0
    return sum(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM:"))


def measure(command: list[str], output: Path = Path(os.devnull)) -> Usage:
    """Run a command that must exit with 0 or 1. Its processor time includes that of every child that it waits for."""
    start, before, peak = time.monotonic(), os.times(), 0
    with output.open("wb") as file, subprocess.Popen(command, stdout=file, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, sum(map(peak_bytes, family(process.pid))))
            time.sleep(0.05)
    if process.returncode not in (0, 1):
        sys.exit(f"{' '.join(command)} exited with {process.returncode}")
    after = os.times()
    processor = after.children_user + after.children_system - before.children_user - before.children_system
    return Usage(time.monotonic() - start, processor, peak)
