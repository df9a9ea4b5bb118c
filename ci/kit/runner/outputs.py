"""What became of each step, and the few small files that a runner hands back."""

import io
import json
import sys
import tarfile
from dataclasses import asdict, dataclass
from enum import Enum
from pathlib import Path

# Of one file that a runner hands back.
FILE_BYTES = 16 << 20
# Of the end of a log. A driver that complains at every launch must not crowd out the reports.
LOG_BYTES = 1 << 20


class Status(Enum):
    """How a step ended."""

    CLEAN = "clean"
    FINDINGS = "findings"
    EXPECTED = "expected findings"
    UNTESTED = "untested"


@dataclass
class Record:
    """The last attempt at a step. One with findings may still have left something out."""

    status: Status
    finished: bool
    seconds: int
    notes: list[str]


class Records:
    """The records of a work folder, which last from one command to the next."""

    def __init__(self, work: Path, platform: str) -> None:
        (work / "reports").mkdir(parents=True, exist_ok=True)
        self.path = work / "steps.json"
        self.platform = platform
        self.steps: dict[str, Record] = {}
        if self.path.exists():
            stored = json.loads(self.path.read_bytes())
            if stored["platform"] != platform:
                print(f"{work} holds {stored['platform']}: give another --work", file=sys.stderr)
                sys.exit(2)
            for name, record in stored["steps"].items():
                self.steps[name] = Record(**record | {"status": Status(record["status"])})

    def is_finished(self, name: str) -> bool:
        """Whether the step has done all of its work here."""
        return name in self.steps and self.steps[name].finished

    def add(self, name: str, record: Record) -> None:
        """Store an attempt in place of an earlier one."""
        self.steps[name] = record
        replace(self.path, self.to_json().encode())

    def to_json(self) -> str:
        """The records, for a program."""
        steps = {name: asdict(record) | {"status": record.status.value} for name, record in self.steps.items()}
        return json.dumps({"platform": self.platform, "steps": steps}, indent=2)

    def describe(self, name: str) -> str:
        """One record, for a reader."""
        record = self.steps[name]
        return "\n  ".join([f"{name}: {record.status.value}, in {record.seconds} s", *record.notes])


def replace(path: Path, content: bytes) -> None:
    """Write a file so that a kill leaves the old one or the new one."""
    partial = path.with_suffix(".partial")
    partial.write_bytes(content)
    partial.replace(path)


def archive(files: list[Path]) -> bytes:
    """The files, with only the ends of logs, as a compressed tar archive."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=3) as tar:
        for path in files:
            entry = tar.gettarinfo(path, f"{path.parent.name}/{path.name}")
            skipped = max(entry.size - LOG_BYTES, 0) if path.suffix == ".log" else 0
            entry.size -= skipped
            with path.open("rb") as file:
                file.seek(skipped)
                tar.addfile(entry, file)
    return packed.getvalue()


def publish_folder(folder: Path, out: Path) -> list[str]:
    """Archive a folder, without its largest files if need be. Gives the names of those."""
    files = sorted(filter(Path.is_file, folder.glob("*")), key=lambda path: path.stat().st_size)
    left_out = []
    while len(packed := archive(files)) > FILE_BYTES:
        left_out.append(files.pop().name)
    if files:
        replace(out / f"{folder.name}.tar.gz", packed)
    return left_out


def publish(records: Records, work: Path, out: Path) -> None:
    """Write all that there is so far."""
    out.mkdir(parents=True, exist_ok=True)
    left_out = publish_folder(work / "reports", out) + publish_folder(work / "bundles", out)
    lines = [f"conform's GPU kit: {records.platform}", *map(records.describe, records.steps)]
    lines += [f"too large to hand back: {name}" for name in left_out]
    replace(out / "summary.txt", "".join(f"{line}\n" for line in lines).encode())
    replace(out / "summary.json", records.to_json().encode())
