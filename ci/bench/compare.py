"""Measure conform against the peer, numpy and itself. Run it through ci/benchmark."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np
from measure import Usage, measure

CACHE = Path(os.environ["CONFORM_CACHE"])
NATIVE = ["--backend", "ggml:CPU", "--lib", str(CACHE / "native")]
MIB = 1 << 20
# Each of the peer's lists, with a pattern that leaves out attention's costliest cases.
LISTS = {"MUL_MAT": "", "MUL_MAT_ID": "", "FLASH_ATTN_EXT": "^(?!.*n_kv_max=[1-9])"}


def peer(conform: str) -> None:
    """Run test-backend-ops, and then conform on the cases that it printed."""
    with tempfile.TemporaryDirectory() as name:
        folder, theirs = Path(name), {}
        for op, pattern in LISTS.items():
            command = [str(CACHE / "peer/test-backend-ops"), "-b", "CPU", "-o", op, "-p", pattern]
            theirs[op] = measure(command, folder / op)
            print(f"{op}: the peer took {theirs[op].processor:.1f} CPU s", flush=True)
        for op in LISTS:
            report = folder / "report.json"
            ours = measure([conform, "run", "--import", str(folder / op), "--json", str(report), *NATIVE])
            verdicts = [result["verdict"] for result in json.loads(report.read_text(encoding="utf-8"))["results"]]
            judged = sum(verdict not in ("unsupported", "skipped") for verdict in verdicts)
            compared = re.findall(rf"({op}\(.*\)): \S*(?:OK|FAIL)", (folder / op).read_text(encoding="utf-8"))
            print(
                f"{op}: conform took {ours.processor:.1f} CPU s, {theirs[op].processor / ours.processor:.1f}x faster; "
                f"it judged {judged} cases and passed {verdicts.count('pass')}, and the peer compared "
                f"{len(compared)}, of which {len(set(compared))} differ",
                flush=True,
            )


def product(_conform: str) -> None:
    """Time the reference and numpy on one large product."""
    m, n, k = 8192, 9000, 2048
    command = [
        "cargo",
        "bench",
        "-q",
        "-p",
        "conform-reference",
        "--bench",
        "product",
        "--",
        "q4_K",
        *map(str, (m, n, k)),
    ]
    lines = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()
    seconds = {name: float(value) for name, value in map(str.split, lines)}
    w, x = (np.random.default_rng(0).standard_normal((rows, k)) for rows in (m, n))
    theirs, ours = min(timeit.repeat(lambda: x @ w.T, number=1, repeat=3)), seconds["compute"]
    print(f"f64 product: {ours:.2f} s with decoding, numpy {theirs:.2f} s, {theirs / ours:.2f}x its speed")
    print(f"checking it by projection: {seconds['check']:.2f} s, {ours / seconds['check']:.1f}x cheaper")
    print(f"judging it value by value, error model included: {seconds['check-in-full']:.2f} s")


def describe(usage: Usage) -> str:
    """Return the time and the memory."""
    return f"{usage.wall:.1f} s and {usage.peak_bytes / MIB:.0f} MiB"


def cores(conform: str) -> None:
    """Run the suites on one core and on two."""
    print(f"smoke: {describe(measure([conform, 'run', '--suite', 'smoke', '--jobs', '2', *NATIVE]))}")
    for target in (NATIVE, ["--backend", "cpu:avx2"]):
        one, two = (measure([conform, "run", "--budget", "0", "--jobs", jobs, *target]) for jobs in "12")
        print(
            f"standard on {target[1]}: {describe(one)} on one core, {describe(two)} on two, {one.wall / two.wall:.2f}x"
        )


def growth(conform: str) -> None:
    """Run cases at a model's size and at ten times that."""
    for case, usual_size in [
        ("mul_mat/type=q4_K,m=4096,k=4096,n={}", 512),
        ("mul_mat_id/type=q4_K,m=512,k=2048,experts=64,used=8,n={}", 512),
        ("flash_attn/heads=16,kv_heads=2,n=128,kv={}", 4096),
        ("gdn/d=128,heads=16,n={}", 512),
    ]:
        usual, large = (measure([conform, "run", case.format(usual_size * times), *NATIVE]) for times in (1, 10))
        ratios = (
            f"{large.processor / usual.processor:.1f}x the time, {large.peak_bytes / usual.peak_bytes:.1f}x the memory"
        )
        print(f"{case.format(10 * usual_size)}: {describe(large)}; {ratios}")


def size(conform: str) -> None:
    """Run cases that are too large to hold, each within a limit of memory."""
    for case, gibibytes in [
        ("copy/type=f32,n=32768,k=32768", 10),
        ("mul_mat_id/type=q5_K,m=32,n=8325,k=2048,experts=256,used=8", 2),
        ("mul_mat/type=q4_K,m=17408,n=4096,k=5120", 3),
        ("flash_attn/d=64,heads=1,n=8195,kv=262144,window=4096,data=exact", 6),
    ]:
        usage = measure([conform, "run", case, "--memory", f"{gibibytes}GiB", *NATIVE])
        print(f"{case} within {gibibytes} GiB: {describe(usage)}", flush=True)


def diagnosis(conform: str) -> None:
    """Diagnose a healthy run of 4,000 tokens, and a short one of a model of 4 GiB."""
    sentence = "The quick brown fox jumps over the lazy dog. "
    with tempfile.TemporaryDirectory(dir=CACHE) as name:
        folder = Path(name)
        subprocess.run([sys.executable, "ci/bench/large_model.py", str(folder / "large.gguf")], check=True)
        for model, prompt, more in [
            (CACHE / "models/smollm2-q4_k_m.gguf", 390 * sentence, 100),
            (folder / "large.gguf", 6 * sentence, 4),
        ]:
            command = [str(CACHE / "programs/llama-simple"), "-m", str(model), "-n", str(more), prompt]
            plain, whole = measure(command), measure([conform, "diagnose", "--out", name, "--", *command])
            found = json.loads((folder / "report.json").read_text(encoding="utf-8"))["diagnosis"]
            watched = next(entry for entry in found["passes"] if entry["name"] == "watched")
            print(
                f"{model.stat().st_size / MIB:.0f} MiB, {watched['tokens']} tokens: {describe(plain)} plain; "
                f"watched in {watched['seconds'] / plain.wall:.1f}x the time, with "
                f"{(whole.peak_bytes - plain.peak_bytes) / MIB:.0f} MiB more; {found['answer']} after {whole.wall:.0f} s",
                flush=True,
            )


def render(_conform: str) -> None:
    """Render a report of 100,000 results."""
    subprocess.run(["cargo", "bench", "-q", "-p", "conform-reports", "--bench", "render"], check=True)


PARTS: dict[str, Callable[[str], None]] = {
    part.__name__: part for part in (product, cores, growth, size, diagnosis, render, peer)
}


def main() -> None:
    """Run the parts that are named, or all."""
    parser = argparse.ArgumentParser(prog="ci/benchmark", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; the last takes an hour")
    parser.add_argument("--binary", help="measure this conform, and build none")
    arguments = parser.parse_args()
    for part in set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part named {part}")
    if not arguments.binary:
        subprocess.run(["cargo", "build", "--quiet", "--release"], check=True)
    # Threads that spin while they wait would count against the peer. conform asks for this itself.
    os.environ["OMP_WAIT_POLICY"] = "passive"
    for part in arguments.parts or PARTS:
        PARTS[part](arguments.binary or f"{os.environ.get('CARGO_TARGET_DIR', 'target')}/release/conform")


if __name__ == "__main__":
    main()
