"""Run test-backend-ops, and then conform on the cases that it printed."""

import csv
import json
import re
import subprocess
import tempfile
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import sampling
from measure import CACHE, NATIVE, Goal, measure

PEER = [str(CACHE / "peer/test-backend-ops"), "-b", "CPU"]
# These have goals or figures of their own.
APART = ("MUL_MAT", "MUL_MAT_ID", "FLASH_ATTN_EXT")
# Attention's sparse cases cannot be imported.
IMPORTED = "^(?!.*n_kv_max=[1-9])"


@dataclass(frozen=True)
class Race:
    """The processor seconds that each took for a list, and where conform's went."""

    theirs: float
    ours: float
    samples: Counter[str]

    def goal(self, work: str, reach: float) -> Goal:
        """Return its line of the table."""
        return Goal(work, self.theirs / self.ours, reach, profile=sampling.describe(self.samples))


def imported_ops(conform: str) -> list[str]:
    """Return the peer's ops of which conform imports some cases."""
    support = subprocess.run([*PEER, "support", "--output", "csv"], capture_output=True, text=True, check=True)
    header, *lines = support.stdout.splitlines()
    by_op = defaultdict(list)
    for line, fields in zip(lines, csv.reader(lines), strict=True):
        by_op[fields[1]].append(line)

    def is_imported(op: str) -> bool:
        text = "\n".join([header, *by_op[op]])
        listed = subprocess.run(
            [conform, "list", "--import", "-"], input=text, capture_output=True, text=True, check=False
        )
        return listed.returncode == 0

    return list(filter(is_imported, by_op))


def race(conform: str, name: str, ops: list[str]) -> Race:
    """Time both on some ops."""
    with tempfile.TemporaryDirectory() as folder:
        log, report, samples = (Path(folder, file) for file in ("log", "report.json", "samples"))
        theirs = measure([*PEER, "-o", ",".join(ops), "-p", IMPORTED], log).processor
        command = [conform, "run", "--import", str(log), "--json", str(report), *NATIVE]
        ours = measure(sampling.sampled(command, samples), codes=(0, 1, 125)).processor
        verdicts = Counter(result["verdict"] for result in json.loads(report.read_text(encoding="utf-8"))["results"])
        compared = re.findall(r"(\w+\(.*\)): \S*(?:OK|FAIL)", log.read_text(encoding="utf-8"))
        result = Race(theirs, ours, sampling.shares(samples))
    print(
        f"{name}: the peer compared {len(set(compared))} cases in {theirs:.1f} CPU s; conform took {ours:.1f} for "
        f"{dict(verdicts)}, {theirs / ours:.1f}x faster\n  {sampling.describe(result.samples)}",
        flush=True,
    )
    return result


def peer(conform: str) -> list[Goal]:
    """Race on every op that conform imports."""
    lists = {op: [op] for op in APART} | {"other ops": [op for op in imported_ops(conform) if op not in APART]}
    races = {name: race(conform, name, ops) for name, ops in lists.items()}
    whole = Race(
        sum(one.theirs for one in races.values()),
        sum(one.ours for one in races.values()),
        sum((one.samples for one in races.values()), Counter()),
    )
    return [
        races["MUL_MAT"].goal("The peer's MUL_MAT list, in CPU seconds", 8),
        races["FLASH_ATTN_EXT"].goal("Its attention list", 5),
        whole.goal("All of its list that we import", 8),
    ]
