#!/usr/bin/env python3
"""Build llama.cpp for CUDA on this machine, test it and our own kernels, and leave the reports. Needs no network.

Without STEP, every step runs that has not been finished here. A step that needs a build makes it first.
The exit code is 1 with findings, or else 125 if a step could not test.
"""

import argparse
import os
import signal
import sys
import time
from pathlib import Path

from job import CARD, REHEARSAL, Job, Untested
from machine import environment
from outputs import Record, Records, Status, publish
from steps import STEPS, Step

# Both leave a margin, of the 10 minutes of a command and of the 25 of a whole run, to stop a step and publish.
STEP_SECONDS = 570
RUN_SECONDS = 1470


def arguments() -> argparse.Namespace:
    """The command line."""
    listing = "\n".join(f"  {step.name:13}{step.seconds:4} s  {step.action.__doc__}" for step in STEPS.values())
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog=f"steps, with the time that is kept for each:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("steps", nargs="*", metavar="STEP")
    parser.add_argument("--out", type=Path, default=Path("gpu-reports"), help="for the reports: at most four files")
    parser.add_argument("--work", type=Path, help="for builds and finished steps (default: `work` in the kit)")
    parser.add_argument("--seconds", type=int, help=f"in all (default: {STEP_SECONDS} a step, up to {RUN_SECONDS})")
    parser.add_argument("--cmake", action="append", default=[], metavar="OPTION", help="as in --cmake=-DNAME=VALUE")
    parser.add_argument("--cpu", action="store_true", help="rehearse, on a CPU build and the smoke suite")
    given = parser.parse_args()
    if given.seconds is not None and given.seconds < 1:
        parser.error("--seconds must be at least 1")
    for name in given.steps:
        if name not in STEPS:
            parser.error(f"there is no step '{name}'; there are {', '.join(STEPS)}")
    return given


def planned(names: list[str], records: Records) -> list[Step]:
    """The steps to run, each after those that it needs and that are not finished."""
    plan: dict[str, Step] = {}

    def add(name: str) -> None:
        need = STEPS[name].needs
        if need and not records.is_finished(need):
            add(need)
        plan.setdefault(name, STEPS[name])

    for name in names or [name for name in STEPS if not records.is_finished(name)]:
        add(name)
    return list(plan.values())


def allowance(step: Step, later: list[Step], left: float) -> float:
    """A step has its own time, and whatever the later ones do not need."""
    spare = left - sum(other.seconds for other in later)
    return min(max(step.seconds, spare), left, STEP_SECONDS)


def attempt(step: Step, job: Job, records: Records) -> Record:
    """Run one step. Whatever happens to it, the next one runs."""
    start = time.monotonic()
    try:
        if reason := job.reason_to_stop():
            raise Untested(reason)
        if step.needs and not records.is_finished(step.needs):
            raise Untested(f"it needs the step {step.needs}")
        step.action(job)
    # Even a fault of these scripts must not waste the minutes that are left.
    except Exception as error:  # noqa: BLE001
        job.gaps.append(str(error) if isinstance(error, Untested) else repr(error))
    status = Status.UNTESTED if job.gaps else Status.CLEAN
    if job.has_findings:
        status = Status.EXPECTED if step.expects_findings else Status.FINDINGS
    return Record(status, not job.gaps, round(time.monotonic() - start), job.notes + job.gaps)


def main() -> int:
    """Run the plan, and publish after every step."""
    given = arguments()
    deadline = time.monotonic() + (given.seconds or min(STEP_SECONDS * len(given.steps or STEPS), RUN_SECONDS))
    kit = Path(__file__).resolve().parent.parent
    work = (given.work or kit / "work").resolve()
    platform = REHEARSAL if given.cpu else CARD
    records = Records(work, platform.description)
    os.environ.update(environment(kit, work))
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, Job.interrupt)

    plan = planned(given.steps, records)
    publish(records, work, given.out)
    for index, step in enumerate(plan):
        seconds = allowance(step, plan[index + 1 :], deadline - time.monotonic())
        print(f"{step.name}: starting, with {max(seconds, 0):.0f} s", flush=True)
        job = Job(step.name, kit, work, platform, given.cmake, time.monotonic() + seconds)
        records.add(step.name, attempt(step, job, records))
        publish(records, work, given.out)
        print(records.describe(step.name), flush=True)

    asked = given.steps or list(STEPS)
    if any(records.steps[name].status == Status.FINDINGS for name in asked):
        return 1
    return 0 if all(records.is_finished(name) for name in asked) else 125


if __name__ == "__main__":
    sys.exit(main())
