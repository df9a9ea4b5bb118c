"""Put an unpacked kit through what a runner may do to it, and check what it leaves.

Usage: rehearsal.py COMMAND...

The command starts the kit, with `work` in the current folder as its work folder.
"""

import json
import re
import shutil
import subprocess
import sys
import tarfile
import time
from pathlib import Path
from typing import Any

RUNS = ("ggml", "cublas", "copies", "cuda", "vulkan", "variants")
TRACES = ("trace-smollm2", "trace-hybrid", "trace-copies")


def expect(condition: object, what: str) -> None:
    """End the rehearsal unless something holds."""
    if not condition:
        sys.exit(f"the rehearsal failed: expected {what}")


class Outcome:
    """What one command of the kit hands back. Nothing is read from the work folder, which a runner loses."""

    def __init__(self, name: str, code: int, *arguments: str) -> None:
        print(f"--- {name}", flush=True)
        start = time.monotonic()
        actual = subprocess.run([*sys.argv[1:], "--out", name, *arguments], check=False).returncode
        self.seconds = time.monotonic() - start
        expect(actual == code, f"exit code {code}, and not {actual}")
        files = list(Path(name).iterdir())
        expect(len(files) <= 4 and all(path.stat().st_size <= 16 << 20 for path in files), "a few small files")
        self.steps: dict[str, Any] = json.loads(Path(name, "summary.json").read_bytes())["steps"]
        self.archive = Path(name, "reports.tar.gz")

    def text(self, name: str) -> str:
        """A file of the archive."""
        with tarfile.open(self.archive) as archive:
            file = archive.extractfile(f"reports/{name}") if f"reports/{name}" in archive.getnames() else None
            expect(file, f"{name} in {self.archive}")
            return file.read().decode() if file else ""

    def report(self, name: str) -> dict[str, Any]:
        """A JSON file of the archive."""
        return dict(json.loads(self.text(f"{name}.json")))


def forget() -> None:
    """Leave nothing but the compiled objects, as if this were another machine."""
    for name in ("reports", "usual", "cublas"):
        shutil.rmtree(f"work/{name}", ignore_errors=True)
    Path("work/steps.json").unlink()


def whole_run() -> None:
    """Every step tests something, on the build that it names."""
    outcome = Outcome("whole", 0)
    expect(all(step["status"] == "clean" for step in outcome.steps.values()), "every step to be clean")
    for name in RUNS + TRACES:
        report = outcome.report(name)
        expect(report["complete"], f"{name} to be complete")
        expect(any(result["verdict"] == "pass" for result in report["results"]), f"{name} to pass something")
    for name in TRACES:
        expect(outcome.report(name)["trace"]["tokens"] > 16, f"{name} to reach the kernels of a batch")
    for name, build in (("ggml", "usual"), ("cublas", "cublas")):
        expect(f"/work/{build}" in outcome.report(name)["library"]["path"], f"{name} to test the build {build}")
    compiled = re.findall(r"Building \w+ object .*/(\S+)", outcome.text("build-cublas.log"))
    expect(len(compiled) == 2, f"the second build to compile two files, and not {compiled}")
    probes = outcome.report("probes")["probes"]
    expect({probe["build"] for probe in probes} == {"usual", "cublas"}, "probes of both builds")
    expect(all("error" in probe and "launches" in probe for probe in probes), "an error and launches for each probe")
    expect(Outcome("again", 0).steps == outcome.steps, "a second command to repeat nothing")


def step_alone() -> None:
    """A step makes the build that it needs, and no other."""
    forget()
    expect(list(Outcome("alone", 0, "copies").steps) == ["build", "copies"], "a build, and then the step")


def out_of_time() -> None:
    """A step that is cut short ends on time, is not green, and leaves the earlier reports."""
    hang = Path("hang.cmake").resolve()
    hang.write_text("execute_process(COMMAND sleep 600)\n", encoding="utf-8")
    outcome = Outcome("late", 125, "--seconds", "2", f"--cmake=-C{hang}", "build-cublas")
    expect(outcome.seconds < 30 and "out of time" in outcome.steps["build-cublas"]["notes"], "the build to be stopped")
    expect(outcome.report("copies")["complete"], "the earlier report")


def failed_build() -> None:
    """The steps that need no build run all the same."""
    forget()
    outcome = Outcome("broken", 125, "--cmake=--no-such-option", "ggml", "cuda")
    statuses = [step["status"] for step in outcome.steps.values()]
    expect(statuses == ["untested", "untested", "clean"], f"only the last step to run, and not {statuses}")
    expect("no-such-option" in outcome.text("build.log"), "the build's log")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    for scene in (whole_run, step_alone, out_of_time, failed_build):
        scene()
