"""Run a command, and measure what all its processes take. Linux only."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

CACHE = Path(os.environ["CONFORM_CACHE"])
NATIVE = ["--backend", "ggml:CPU", "--lib", str(CACHE / "native")]


@dataclass(frozen=True)
class Goal:
    """A ratio, and what it should be."""

    work: str
    ratio: float
    reach: float
    is_ceiling: bool = False
    profile: str = ""

    def __str__(self) -> str:
        """Return its line of the table, with the profile if it is not met."""
        is_met = self.ratio <= self.reach if self.is_ceiling else self.ratio >= self.reach
        line = f"{self.work:<56}{self.ratio:>6.2f}x{self.reach:>6}x  {'met' if is_met else 'NOT MET'}"
        return line if is_met or not self.profile else f"{line}\n  {self.profile}"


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


def measure(command: list[str], output: Path = Path(os.devnull), codes: tuple[int, ...] = (0, 1)) -> Usage:
    """Run a command that must exit with one of some codes. Its processor time includes that of its children."""
    start, before, peak = time.monotonic(), os.times(), 0
    with output.open("wb") as file, subprocess.Popen(command, stdout=file, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, sum(map(peak_bytes, family(process.pid))))
            time.sleep(0.05)
    if process.returncode not in codes:
        sys.exit(f"{' '.join(command)} exited with {process.returncode}")
    after = os.times()
    processor = after.children_user + after.children_system - before.children_user - before.children_system
    return Usage(time.monotonic() - start, processor, peak)
