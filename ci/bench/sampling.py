"""Say where a command's processor time goes, by sampling it with perf."""

import os
import re
import subprocess
from collections import Counter
from pathlib import Path

PERF = str(Path(os.environ["CONFORM_CACHE"], "perf/bin/perf"))
# The first pattern that a sample's library and function match decides.
SHARES = {
    "the kernels under test": r"^lib(ggml|gomp)",
    "pipes, pages and scheduling": r"^\[kernel",
    "copying and allocating": r"^libc\.",
    "the maths library": r"^libm\.",
    "making inputs": r"conform_ops\W*\w*\W*(data|layout|problem)",
    "judging": r"judge|allowance",
    "the reference": r"conform_reference|ndarray",
    "the rest": r"",
}


def sampled(command: list[str], samples: Path) -> list[str]:
    """Return the command under perf, or as it is where perf is not allowed."""
    record = [PERF, "record", "--quiet", "--freq", "97", "--output", str(samples), "--"]
    return [*record, *command] if subprocess.run([*record, "true"], check=False).returncode == 0 else command


def shares(samples: Path) -> Counter[str]:
    """Count the samples of each kind."""
    report = [PERF, "report", "--input", str(samples), "--fields", "sample,dso,sym", "--stdio", "--quiet"]
    counts: Counter[str] = Counter()
    for line in subprocess.run(report, capture_output=True, text=True, check=False).stdout.splitlines():
        count, _, place = line.strip().partition(" ")
        if count.isdigit():
            kind = next(kind for kind, pattern in SHARES.items() if re.search(pattern, place.strip()))
            counts[kind] += int(count)
    return counts


def describe(counts: Counter[str]) -> str:
    """Return each kind's share."""
    parts = [f"{kind} {count / counts.total():.0%}" for kind, count in counts.most_common()]
    return ", ".join(parts) or "perf may not sample here"
