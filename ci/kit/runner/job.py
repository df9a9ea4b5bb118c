"""What a step works with: the platform, its folders, and commands that end at its deadline."""

import contextlib
import json
import os
import shlex
import signal
import subprocess
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

# Asked to stop, conform completes its report and ninja keeps its objects. After this they are killed.
GRACE_SECONDS = 8

Report = dict[str, Any]


class Untested(Exception):
    """Why a step could not do all of its work."""


@dataclass(frozen=True)
class Platform:
    """Everything in which a rehearsal differs from a run on a card."""

    description: str
    is_card: bool
    cmake: tuple[str, ...]
    # ggml's device, and the one that GGML_CUDA_DEVICES=2 adds.
    devices: tuple[str, ...]
    # The backend of ours that the step `cuda` runs.
    own_backend: str
    suite: tuple[str, ...]
    own_suite: tuple[str, ...]


CARD = Platform(
    description="a CUDA build",
    is_card=True,
    cmake=("-DGGML_CUDA=ON",),
    devices=("ggml:CUDA0", "ggml:CUDA1"),
    own_backend="cuda",
    suite=("--suite", "standard"),
    own_suite=("--suite", "standard"),
)
REHEARSAL = Platform(
    description="a rehearsal on a CPU build",
    is_card=False,
    # Compiling is most of a rehearsal, and for a software renderer so is compiling shaders.
    cmake=("-DCMAKE_C_FLAGS_RELEASE=-O1 -DNDEBUG", "-DCMAKE_CXX_FLAGS_RELEASE=-O1 -DNDEBUG", "-DGGML_CPU_REPACK=OFF"),
    devices=("ggml:CPU",),
    own_backend="cpu",
    suite=("--suite", "smoke"),
    own_suite=("--suite", "smoke", "--op", "mul_mat", "--type", "q4_K"),
)


def stop(process: "subprocess.Popen[bytes]") -> None:
    """End a command, with whatever it started."""
    for number, patience in ((signal.SIGTERM, GRACE_SECONDS), (signal.SIGKILL, 1)):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, number)
        # A process that is stuck in a driver outlives even SIGKILL.
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(patience)


def read_report(path: Path) -> Report:
    """A report of conform's, or an empty one if it wrote none."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError):
        return {}


@dataclass
class Job:
    """One attempt at one step."""

    name: str
    kit: Path
    work: Path
    platform: Platform
    cmake: list[str]
    deadline: float
    notes: list[str] = field(default_factory=list)
    # What was left untested, and why.
    gaps: list[str] = field(default_factory=list)
    has_findings: bool = False

    is_interrupted: ClassVar[bool] = False

    @classmethod
    def interrupt(cls, *_signal: object) -> None:
        """Treat a signal as the end of all time, so that the reports are published as usual."""
        cls.is_interrupted = True

    @property
    def reports(self) -> Path:
        """The folder that is published."""
        return self.work / "reports"

    def reason_to_stop(self) -> str:
        """Why nothing more may run, or nothing."""
        if self.is_interrupted:
            return "interrupted"
        return "out of time" if time.monotonic() >= self.deadline else ""

    def execute(self, *command: str | Path, log: str = "", **variables: str) -> int:
        """Run a command into a log, by default the step's, and give its exit code."""
        if reason := self.reason_to_stop():
            raise Untested(reason)
        words = [str(word) for word in command]
        with (self.reports / f"{log or self.name}.log").open("a", encoding="utf-8") as file:
            print("$", shlex.join(words), file=file, flush=True)
            try:
                process = subprocess.Popen(
                    words,
                    env=os.environ | variables,
                    cwd=self.work,
                    stdin=subprocess.DEVNULL,
                    stdout=file,
                    stderr=file,
                    start_new_session=True,
                )
            except OSError as error:
                raise Untested(f"cannot start {words[0]}: {error.strerror}") from error
        while process.poll() is None:
            if reason := self.reason_to_stop():
                stop(process)
                raise Untested(reason)
            time.sleep(0.05)
        return process.returncode

    def require(self, *command: str | Path, log: str = "") -> None:
        """Run a command without which the step cannot go on."""
        if code := self.execute(*command, log=log):
            raise Untested(f"{Path(command[0]).name} exited {code}: see {log or self.name}.log")

    def conform(self, name: str, verb: str, *arguments: str | Path, **variables: str) -> Report:
        """Run conform into NAME.json and NAME.log, and note what came of it, even if it was cut short."""
        path = self.reports / f"{name}.json"
        # A run that was cut short on this machine goes on where it stopped.
        is_resumed = verb == "run" and read_report(path).get("complete") is False
        if not is_resumed:
            path.unlink(missing_ok=True)
        options = ["--json", str(path), *(["--resume"] if is_resumed else [])]
        try:
            code = self.execute(self.kit / "conform", verb, *options, *arguments, log=name, **variables)
        finally:
            report = read_report(path)
            self.notes.append(f"{name}: {describe(report)}")
        if is_resumed and code == 2:
            # The build has changed since, so the partial report is of no use.
            path.unlink()
            return self.conform(name, verb, *arguments, **variables)
        self.has_findings |= code == 1
        if code not in (0, 1):
            self.gaps.append(f"conform exited {code}: {report.get('untested') or f'see {name}.log'}")
        return report


def describe(report: Report) -> str:
    """The counts of a report's verdicts, and its first finding."""
    verdicts = [result["verdict"] for result in report.get("results", [])]
    counts = ", ".join(f"{verdicts.count(verdict)} {verdict}" for verdict in sorted(set(verdicts)))
    first = "".join(f"; first {found['cause']} in {found['case']}" for found in report.get("findings", [])[:1])
    return f"{counts or 'no results'}{first}"
