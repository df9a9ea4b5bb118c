"""Runs cases one to a process, so that each error can be put beside the kernels that made it."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from job import Job, Report, Untested, read_report

# One type for each way in which CUDA multiplies, and token counts on both sides of its changes of kernel.
TYPES = ("f32", "f16", "bf16", "q4_0", "q5_1", "q8_0", "q2_K", "q4_K", "q5_K", "q6_K", "iq4_xs", "mxfp4")
TOKENS = (1, 4, 9, 128)
HEADS = ("d=64", "d=72", "d=128", "d=256", "d=576,d_v=512,v=keys")

# Outliers show the rounding of activations. A rehearsal runs only the first three.
CASES = [
    *(f"mul_mat/type={kind},m=256,n={n},k=2048,data=outliers" for n in TOKENS for kind in TYPES),
    *(f"mul_mat_id/type={kind},m=256,n={n},k=1024" for n in TOKENS for kind in ("f16", "q4_K", "mxfp4")),
    *(f"flash_attn/{head},heads=16,kv_heads=1,n={n},kv=1024,prec=f32" for n in TOKENS for head in HEADS),
    *(f"flash_attn/type_k={kind},type_v={kind},n={n},kv=1024,prec=f32" for n in TOKENS for kind in ("f16", "q8_0")),
]


def logging(job: Job, path: Path) -> dict[str, str]:
    """The variables under which launches are appended to a file. A run goes on without, if there is no logger."""
    logger = job.work / "launches.so"
    preload = " ".join(filter(None, [str(logger), os.environ.get("LD_PRELOAD")]))
    return {"LD_PRELOAD": preload, "CONFORM_LAUNCHES": str(path)} if logger.exists() else {}


def launched(path: Path) -> list[str]:
    """The kernels in a launch log."""
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    return sorted({line.split("\t")[0] for line in lines})


def probe(job: Job, build: str, index: int) -> Report:
    """One case's result, with what it launched. It is empty if the case could not be run."""
    report, log = (job.work / f"probes/{build}-{index}.{suffix}" for suffix in ("json", "launches"))
    report.unlink(missing_ok=True)
    log.unlink(missing_ok=True)
    # With no budget a wrong case is not shrunk, which would launch the kernels of other cases.
    options = ["--backend", job.platform.devices[0], "--budget", "0", "--jobs", "2", "--json", str(report)]
    try:
        job.execute(job.kit / "conform", "run", CASES[index], "--lib", job.work / build, *options, **logging(job, log))
    except Untested:
        return {}
    results = [result for result in read_report(report).get("results", []) if result["verdict"] != "skipped"]
    return {"build": build, **results[0], "launches": launched(log)} if results else {}


def record(job: Job, builds: list[str]) -> None:
    """Write probes.json. This measures and does not gate: the suites do that."""
    (job.work / "probes").mkdir(exist_ok=True)
    indices = range(len(CASES) if job.platform.is_card else 3)
    # Attention is the same in both builds.
    planned = [(build, at) for build in builds for at in indices if build == builds[0] or "mul_mat" in CASES[at]]
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        rows = list(filter(None, pool.map(lambda plan: probe(job, *plan), planned)))
    (job.reports / "probes.json").write_text(json.dumps({"probes": rows}, indent=1), encoding="utf-8")
    kernels = {name for row in rows for name in row["launches"]}
    job.notes.append(f"{len(rows)} cases launched {len(kernels)} kernels")
    if len(rows) < len(planned):
        raise Untested(f"{len(planned) - len(rows)} cases did not run: {job.reason_to_stop() or 'see probes.log'}")
    if job.platform.is_card and not kernels:
        raise Untested("no launch was logged: see build.log")
