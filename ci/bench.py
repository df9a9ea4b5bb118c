"""Measure the time and memory of a suite against its budget, on Linux.

Usage: bench.py [--suite smoke|standard] [--runs N] [LLAMA_CPP_BUILD...]

Builds the release binary, and runs the suite on our cpu targets and on ggml:CPU of each build.
"""

import argparse
import statistics
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
MIB = 1 << 20
# Seconds and bytes on a CPU target with two cores.
BUDGETS: dict[str, tuple[float, int]] = {"smoke": (10, 1024 * MIB), "standard": (180, 4096 * MIB)}


def peak_bytes(pid: int) -> int:
    """Return the sum of the peak resident sizes of a process and its live descendants."""
    try:
        status = Path(f"/proc/{pid}/status").read_text(encoding="utf-8").splitlines()
        lists = [path.read_text(encoding="utf-8") for path in Path(f"/proc/{pid}/task").glob("*/children")]
    except OSError:
        return 0
    own = sum(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM:"))
    return own + sum(peak_bytes(int(child)) for children in lists for child in children.split())


def measure(command: list[str]) -> tuple[float, int]:
    """Return the seconds and the peak memory of one run, workers included."""
    start, peak = time.monotonic(), 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, peak_bytes(process.pid))
            time.sleep(0.05)
    if process.returncode not in (0, 1):
        sys.exit(f"{' '.join(command)} exited with {process.returncode}")
    return time.monotonic() - start, peak


def main() -> None:
    """Print one line for each target: the median time and the largest memory."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("builds", nargs="*")
    parser.add_argument("--suite", choices=BUDGETS, default="smoke")
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    subprocess.run(["cargo", "build", "--quiet", "--release"], cwd=ROOT, check=True)
    run = [str(ROOT / "target/release/conform"), "run", "--suite", arguments.suite, "--backend"]
    targets = {"cpu": ["cpu"]} | {f"ggml:CPU of {build}": ["ggml:CPU", "--lib", build] for build in arguments.builds}
    max_seconds, max_bytes = BUDGETS[arguments.suite]
    for name, selection in targets.items():
        times, peaks = zip(*(measure(run + selection) for _ in range(arguments.runs)), strict=True)
        seconds, peak = statistics.median(times), max(peaks)
        shares = f"{seconds / max_seconds:.2f} and {peak / max_bytes:.2f} of the budget"
        print(f"{name}: {seconds:.1f} s, {peak / MIB:.0f} MiB ({shares})")


if __name__ == "__main__":
    main()
