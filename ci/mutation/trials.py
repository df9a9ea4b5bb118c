"""Run conform and the peer on one mutant. Each runs only the ops that reach it, and stops at the first sign of it."""

import json
import os
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from plugin import CACHE, DEVICE, Mutant

HUNT_SECONDS = 6
WRONG = ("fail", "hazard", "crash", "timeout", "flaky")
# Those of ggml's names that are not conform's in lower case.
OUR_NAMES = {name: "glu" for name in ("REGLU", "GEGLU", "SWIGLU", "SWIGLU_OAI", "GEGLU_ERF", "GEGLU_QUICK")}
# Each tool's graphs of several nodes that the CPU backend fuses, or whose nodes have forms of their own.
OUR_GROUPS = ["rms_norm", "norm_fused", "rope_fused", "mul_mat_fused", "moe_route", "moe_ffn", "gdn_cpy"]
PEER_GROUPS = ["RMS_NORM_.*", "ADD_RMS_NORM", "TOPK_MOE", "MUL_MAT_.*FUSION"]
SLOW_OPS = ["MUL_MAT", "MUL_MAT_ID", "FLASH_ATTN_EXT"]


@dataclass(frozen=True)
class Survey:
    """The programs, and what is known of the plug-in while no mutant is chosen."""

    conform: str
    plugin: Path
    # The cases of `standard` that pass.
    passing: set[str]
    # For each mutant's number, the ops of each graph that reaches it.
    graphs: dict[int, set[tuple[str, ...]]]


def conform_command(conform: str, verb: str, *more: str) -> list[str]:
    """Return a command for the plug-in's device."""
    return [conform, verb, "--backend", f"ggml:{DEVICE}", "--lib", str(CACHE / "native"), *more]


def survey(conform: str, plugin: Path) -> Survey:
    """Run `standard` and a hunt on the plug-in as it is, unless that has been done."""
    log, report = plugin.with_name("reached.txt"), plugin.with_name("healthy.json")
    if not report.exists():
        environment = os.environ | {"GGML_BACKEND_PATH": str(plugin), "MUTANT_LOG": str(log)}
        for command in (["hunt", "--budget", "30"], ["run", "--budget", "0", "--json", str(report)]):
            subprocess.run(conform_command(conform, *command), check=False, env=environment, capture_output=True)
    results = json.loads(report.read_text(encoding="utf-8"))["results"]
    graphs: dict[int, set[tuple[str, ...]]] = {}
    for number, *ops in map(str.split, log.read_text(encoding="utf-8").splitlines()):
        graphs.setdefault(int(number), set()).add(tuple(ops))
    return Survey(conform, plugin, {result["case"] for result in results if result["verdict"] == "pass"}, graphs)


def reach(known: Survey, mutant: Mutant) -> tuple[list[str], bool, str | None]:
    """Return the ops that reach a mutant alone, whether only a group does, and the type that its kernel is for."""
    graphs = known.graphs.get(mutant.number, set())
    alone = sorted({graph[0] for graph in graphs if len(set(graph)) == 1})
    own_type = re.match(r"ggml_vec_dot_(\w+)_q8_", mutant.function)
    return alone, bool(graphs) and not alone, own_type[1] if own_type else None


def watch(
    command: list[str], known: Survey, mutant: Mutant, folder: Path, shows: Callable[[], bool], limit: float
) -> str:
    """Run a command until it shows the mutant, ends or runs out of time, and return which it was, or its exit code."""
    environment = os.environ | {"GGML_BACKEND_PATH": str(known.plugin), "MUTANT": str(mutant.number)}
    environment |= {"GGML_NO_BACKTRACE": "1", "OMP_WAIT_POLICY": "passive"}
    end = time.monotonic() + limit
    with (
        (folder / "output").open("wb") as output,
        subprocess.Popen(command, env=environment, cwd=folder, stdout=output, stderr=output) as process,
    ):
        while process.poll() is None and time.monotonic() < end and not shows():
            time.sleep(0.1)
        if process.poll() is not None:
            return "shown" if shows() else str(process.returncode)
        process.send_signal(signal.SIGTERM)
        return "shown" if shows() else "late"


def our_filters(known: Survey, mutant: Mutant) -> list[str] | None:
    """Return the flags for the cases that reach a mutant, if any do."""
    alone, is_in_group, own_type = reach(known, mutant)
    ops = OUR_GROUPS if is_in_group else [OUR_NAMES.get(op, op.lower()) for op in alone]
    return ["--op", ",".join(ops), *(["--type", own_type] if own_type else [])] if ops else None


def is_caught_by_standard(known: Survey, mutant: Mutant) -> bool:
    """Say whether a case that passes without the mutant goes wrong."""
    if not (filters := our_filters(known, mutant)):
        return False
    with tempfile.TemporaryDirectory() as name:
        report = Path(name) / "report.json"

        def shows() -> bool:
            text = report.read_text(encoding="utf-8") if report.exists() else ""
            wrong = re.findall(rf'"case": ?"([^"]*)","op": ?"\w+","verdict": ?"(?:{"|".join(WRONG)})"', text)
            return not known.passing.isdisjoint(wrong)

        flags = [*filters, "--budget", "0", "--timeout", "10", "--json", str(report)]
        end = watch(conform_command(known.conform, "run", *flags), known, mutant, Path(name), shows, 600)
        if end == "2":
            raise RuntimeError((Path(name) / "output").read_text(encoding="utf-8"))
        return end == "shown"


def is_caught_by_hunt(known: Survey, mutant: Mutant) -> bool:
    """Say whether a short hunt finds a case that is wrong with the mutant, and passes without it."""
    if not (filters := our_filters(known, mutant)):
        return False
    with tempfile.TemporaryDirectory() as name:
        report = Path(name) / "report.json"
        command = conform_command(known.conform, "hunt", *filters, "--budget", str(HUNT_SECONDS), "--json", str(report))
        watch(command, known, mutant, Path(name), lambda: False, 600)
        results = json.loads(report.read_text(encoding="utf-8"))["results"]
        if not (wrong := [result["case"] for result in results if result["verdict"] in WRONG]):
            return False
        command = conform_command(known.conform, "run", *wrong, "--budget", "0", "--json", "-")
        healthy = subprocess.run(
            command, check=False, env=os.environ | {"GGML_BACKEND_PATH": str(known.plugin)}, capture_output=True
        )
        return any(result["verdict"] == "pass" for result in json.loads(healthy.stdout)["results"])


def peer_verdict(known: Survey, mutant: Mutant, limit: float) -> str:
    """Return `caught`, `missed`, or `late` if the peer had not ended in time."""
    ops, is_in_group, own_type = reach(known, mutant)
    # Where conform reaches nothing, the function's name tells the op.
    named = re.sub(r"^ggml_compute_forward_|(_[a-z]+\d+)+$", "", mutant.function).upper()
    ops = PEER_GROUPS if is_in_group else ops or [named]
    lists = [",".join(op for op in ops if op not in SLOW_OPS), *(op for op in SLOW_OPS if op in ops)]
    end = time.monotonic() + limit
    with tempfile.TemporaryDirectory() as name:
        output = Path(name) / "output"
        for names in filter(None, lists):
            command = ["stdbuf", "-oL", str(CACHE / "peer/test-backend-ops"), "-b", DEVICE, "-o", names]
            command += ["-p", own_type] if own_type else []
            left = end - time.monotonic()
            ending = watch(command, known, mutant, Path(name), lambda: b"FAIL" in output.read_bytes(), left)
            if ending != "0":
                return "late" if ending == "late" else "caught"
    return "missed"
