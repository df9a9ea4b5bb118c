"""Measure conform against the peer, numpy and itself. Run it through ci/benchmark."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np
from measure import CACHE, NATIVE, Goal, Usage, measure
from peer import peer

MIB = 1 << 20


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
    for kernel, name in [("an exact kernel", "check"), ("an 8-bit kernel", "check-8-bit")]:
        print(f"checking {kernel} by projection: {seconds[name]:.2f} s, {ours / seconds[name]:.1f}x cheaper")
    print(f"judging it value by value, error model included: {seconds['check-in-full']:.2f} s")


def describe(usage: Usage) -> str:
    """Return the time and the memory."""
    return f"{usage.wall:.1f} s and {usage.peak_bytes / MIB:.0f} MiB"


def on_one_core_and_two(name: str, command: list[str]) -> tuple[float, str]:
    """Return how much faster the second core makes a command, as the median of three pairs of runs, and why not 2x."""
    pairs = [[measure([*command, "--jobs", jobs]) for jobs in "12"] for _ in range(3)]
    ratios = [one.wall / two.wall for one, two in pairs]
    one, two = pairs[ratios.index(statistics.median(ratios))]
    why = (
        f"two cores were {two.processor / two.wall / 2:.0%} busy, and took {two.processor / one.processor:.2f}x "
        "the processor time of one"
    )
    print(
        f"{name}: {describe(one)} on one core, {describe(two)} on two; "
        f"{one.wall / two.wall:.2f}x ({min(ratios):.2f} to {max(ratios):.2f})\n  {why}",
        flush=True,
    )
    return one.wall / two.wall, why


def cores(conform: str) -> list[Goal]:
    """Run the suites on one core and on two."""
    print(f"smoke: {describe(measure([conform, 'run', '--suite', 'smoke', '--jobs', '2', *NATIVE]))}")
    ratio, why = on_one_core_and_two("standard on ggml:CPU", [conform, "run", "--budget", "0", *NATIVE])
    return [Goal("standard on two cores, over one", ratio, 1.7, profile=why)]


def instant(conform: str) -> None:
    """Run the suite on a device that answers at once, as a card does for the host."""
    source, native = CACHE / "source/ggml", CACHE / "native/bin"
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        plugin = f"{folder}/libggml-instant.so"
        headers = [f"-I{source}/include", f"-I{source}/src"]
        libraries = [f"-L{native}", "-lggml-cpu", "-lggml-base", f"-Wl,-rpath,{native}"]
        subprocess.run(
            ["cc", "-O2", "-shared", "-fPIC", *headers, "ci/bench/instant.c", *libraries, "-o", plugin], check=True
        )
        command = ["env", f"ANSWERS={folder}", f"GGML_BACKEND_PATH={plugin}", conform, "run", "--budget", "0"]
        command += ["--backend", "ggml:INSTANT0", "--lib", str(native)]
        # The first run teaches it the answers.
        measure(command)
        on_one_core_and_two("standard on a device that answers at once", command)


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
        ("set_rows/type=f32,d=4096,n=33,kv=262147", 6),
        ("flash_attn/d=64,heads=1,n=8195,kv=262144,window=4096,data=exact", 6),
    ]:
        usage = measure([conform, "run", case, "--memory", f"{gibibytes}GiB", *NATIVE])
        print(f"{case} within {gibibytes} GiB: {describe(usage)}", flush=True)


def diagnosis(conform: str) -> list[Goal]:
    """Diagnose a healthy run of 4,000 tokens, and a short one of a model of 4 GiB."""
    sentence, ratios = "The quick brown fox jumps over the lazy dog. ", []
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
            ratios.append(watched["seconds"] / plain.wall)
            print(
                f"{model.stat().st_size / MIB:.0f} MiB, {watched['tokens']} tokens: {describe(plain)} plain; "
                f"watched in {ratios[-1]:.1f}x the time, with "
                f"{(whole.peak_bytes - plain.peak_bytes) / MIB:.0f} MiB more; {found['answer']} after {whole.wall:.0f} s",
                flush=True,
            )
    return [Goal("diagnose's watched pass, over the plain CPU run", max(ratios), 3, is_ceiling=True)]


def render(_conform: str) -> None:
    """Render a report of 100,000 results."""
    subprocess.run(["cargo", "bench", "-q", "-p", "conform-reports", "--bench", "render"], check=True)


PARTS: dict[str, Callable[[str], list[Goal] | None]] = {
    part.__name__: part for part in (peer, cores, diagnosis, instant, product, growth, size, render)
}


def main() -> None:
    """Run the parts that are named, or all."""
    parser = argparse.ArgumentParser(prog="ci/benchmark", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; the first takes half an hour")
    parser.add_argument("--binary", help="measure this conform, and build none")
    arguments = parser.parse_args()
    for part in set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part named {part}")
    if not arguments.binary:
        # These names say what a vectorized function was made from, which the profiles need.
        os.environ["RUSTFLAGS"] = "-C symbol-mangling-version=v0"
        subprocess.run(["cargo", "build", "--quiet", "--release"], check=True)
    # Threads that spin while they wait would count against the peer. conform asks for this itself.
    os.environ["OMP_WAIT_POLICY"] = "passive"
    conform = arguments.binary or f"{os.environ.get('CARGO_TARGET_DIR', 'target')}/release/conform"
    goals = [goal for part in arguments.parts or PARTS for goal in PARTS[part](conform) or []]
    if goals:
        print(f"\n{'Work':<56}{'Ratio':>7}{'Goal':>7}", *goals, sep="\n")


if __name__ == "__main__":
    main()
