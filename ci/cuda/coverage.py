#!/usr/bin/env python3
"""Measure how many of the CUDA kernels that real layers launch are also launched by the standard suite.

The layers are those of triage's presets, at their full size. Exits with 1 under 90%.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import tomllib
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from launches import Keys, parse

HERE = Path(__file__).resolve().parent
PRESETS = HERE.parents[1] / "harness/src/source/triage/presets.toml"
CACHE = Path(os.environ.get("CONFORM_CACHE", Path.home() / ".cache/conform"))
REQUIRED_PERCENT = 90

# The types that models are published in, with the number that a row's length must be a multiple of.
WEIGHT_TYPES = {
    **dict.fromkeys(["f16", "bf16"], 1),
    **dict.fromkeys(["q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "iq4_nl", "mxfp4"], 32),
    **dict.fromkeys(["q2_K", "q3_K", "q4_K", "q5_K", "q6_K", "iq4_xs"], 256),
    **dict.fromkeys(["iq1_s", "iq1_m", "iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs", "iq3_s"], 256),
}
CACHE_TYPES = ["f16", "q8_0", "q4_0"]
# Decoding for up to 16 users, the end of a prompt at each width that MMQ has a tile for, and a full micro-batch.
TOKENS = [*range(1, 17), 24, 32, 40, 48, 64, 80, 96, 112, 128, 512]
# Attention changes its kernel at a context of 8,192.
CONTEXTS = [1024, 16384]
FAMILIES = ("mul_mat", "flash_attn", "cublas")


def output_of(*command: str | Path) -> str:
    """What a command prints, which must succeed."""
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise OSError(f"{command[0]} failed: {done.stderr.strip()}")
    return done.stdout


def spell(op: str, keys: Keys, **changes: str | int) -> str:
    """An id."""
    return f"{op}/" + ",".join(f"{key}={value}" for key, value in {**keys, **changes}.items())


def matrices(plan: list[tuple[str, Keys]]) -> Iterator[tuple[str, Keys]]:
    """A plan's whole matrices. It also has some with fewer rows, and only those are planned with exact data too."""
    rows: dict[str, set[int]] = defaultdict(set)
    cut: dict[str, set[int]] = defaultdict(set)
    for op, keys in plan:
        if op.startswith("mul_mat") and not any(key.startswith(("view", "mag")) for key in keys):
            kind = spell(op, {key: keys[key] for key in ("type", "k", "experts", "used", "x") if key in keys})
            if keys["data"] == "normal":
                rows[kind].add(int(keys["m"]))
            elif keys["data"] == "exact":
                cut[kind].add(int(keys["m"]))
    for kind, counts in rows.items():
        op, keys = parse(kind)
        for m in counts - cut[kind] or counts:
            yield op, {**keys, "m": str(m)}


def product_cases(op: str, keys: Keys) -> Iterator[str]:
    """A matrix in each type and at each batch size. Routers stay in f32."""
    fitting = [name for name, block in WEIGHT_TYPES.items() if int(keys["k"]) % block == 0]
    for dtype in ["f32"] if keys["type"] == "f32" else fitting:
        yield from (spell(op, keys, type=dtype, n=n) for n in TOKENS)
        if op == "mul_mat" and dtype != "f32":
            # At one token llama.cpp's graphs take the fused kernel, for a residual, a bias or a gate.
            yield spell(op, keys, type=dtype, n=1, fuse="bias")


def attention_cases(plan: list[tuple[str, Keys]]) -> Iterator[str]:
    """A plan's attention with all its heads, in each type of cache, at each batch size and context."""
    planned = [keys for op, keys in plan if op == "flash_attn"]
    if not planned:
        return
    whole = max(planned, key=lambda keys: int(keys["heads"]))
    keys: Keys = {key: whole[key] for key in ("d", "d_v", "heads", "kv_heads", "softcap") if key in whole}
    if "d_v" in keys:
        keys["v"] = "keys"
    for dtype in CACHE_TYPES:
        for kv in CONTEXTS:
            yield from (spell("flash_attn", keys, type_k=dtype, type_v=dtype, n=n, kv=kv) for n in TOKENS)


def layer_cases(binary: Path) -> list[str]:
    """The products and the attention of every preset."""
    cases: set[str] = set()
    for family in tomllib.loads(PRESETS.read_text())["family"]:
        for model in family["models"]:
            answer = json.loads(output_of(binary, "triage", "--model", model["name"], "--plan", "--json", "-"))
            plan = [parse(case) for case in answer["cases"] + answer["left_out"]]
            cases.update(attention_cases(plan))
            for op, keys in matrices(plan):
                cases.update(product_cases(op, keys))
    return sorted(cases)


def kernels_by_case(cases: list[str], card: str, build: Path) -> dict[str, set[str]]:
    """The product and attention kernels of each case. One that crashes ggml has none."""
    lines: list[str] = []
    with tempfile.NamedTemporaryFile() as log:
        stand_in: list[str | Path] = [HERE / "run", "--card", card, "--launch-only", "--log", log.name]
        command = [*stand_in, sys.executable, HERE / "launches.py", build]
        environment = {**os.environ, "GGML_NO_BACKTRACE": "1"}
        while len(lines) < len(cases):
            rest = "\n".join(cases[len(lines) :])
            done = subprocess.run(command, input=rest, env=environment, capture_output=True, text=True, check=False)
            if done.returncode > 0:
                raise OSError(f"the stand-in failed: {done.stderr.strip()}")
            lines += done.stdout.splitlines()
            if done.returncode < 0:
                lines.append("")
    # Where ggml gathers each expert's tokens for a plain product, the kernels depend on the routing, which is data.
    return {
        case: {kernel for kernel in line.split("\t") if kernel.startswith(FAMILIES)}
        for case, line in zip(cases, lines, strict=False)
        if "k_get_rows" not in line
    }


def report(layers: dict[str, set[str]], reached: set[str], lists_missing: bool) -> float:
    """Prints the counts of each family, and returns the percentage."""
    examples = {kernel: case for case, kernels in layers.items() for kernel in kernels}
    if not examples:
        raise OSError("the presets' layers launched no kernel")
    if lists_missing:
        for kernel in sorted(examples.keys() - reached):
            print(f"missing {kernel}, as in {examples[kernel]}")
    wanted = Counter(kernel.partition("<")[0] for kernel in examples)
    found = Counter(kernel.partition("<")[0] for kernel in examples.keys() & reached)
    for family, count in sorted(wanted.items()):
        print(f"  {family:28} {found[family]:4} of {count}")
    percent = 100 * found.total() / wanted.total()
    print(f"standard launches {found.total()} of the {wanted.total()} kernels of the presets' layers: {percent:.1f}%")
    return percent


def main() -> int:
    """Launch both sets of cases, and compare their kernels."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, required=True, help="conform")
    parser.add_argument("--card", default="ada", help="the card that the stand-in poses as")
    parser.add_argument("--lib", type=Path, default=CACHE / "cuda/build", help="the build that ci/cuda/install made")
    parser.add_argument("--missing", action="store_true", help="list each kernel that is not reached, with a layer")
    arguments = parser.parse_args()
    binary = arguments.binary.resolve()
    try:
        suite = output_of(binary, "list", "--suite", "standard", "--op", "mul_mat,mul_mat_id,flash_attn").split()
        reached = set().union(*kernels_by_case(suite, arguments.card, arguments.lib).values())
        layers = kernels_by_case(layer_cases(binary), arguments.card, arguments.lib)
        return int(report(layers, reached, arguments.missing) < REQUIRED_PERCENT)
    except OSError as error:
        print(f"coverage.py: {error}", file=sys.stderr)
        return 125


if __name__ == "__main__":
    sys.exit(main())
