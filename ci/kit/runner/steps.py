"""The kit's steps, the most informative first."""

import contextlib
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import probes
from job import Job, Report, Untested, read_report

# Long enough for the kernels of a batch. The tokens that follow it take those of a single token.
PROMPT = "The river rose in the night, and by morning the people of the town had moved their boats up to the school."


def devices(job: Job, name: str, *arguments: str | Path) -> list[Report]:
    """The targets that conform finds, which also go to NAME.json."""
    path = job.reports / f"{name}.json"
    job.require(job.kit / "conform", "devices", "--json", path, *arguments)
    return list(read_report(path).get("targets", []))


def machine(job: Job) -> None:
    """the card, the tools and our targets"""
    for command in (["nvidia-smi"], ["nvcc", "--version"], ["cmake", "--version"], ["c++", "--version"], ["nproc"]):
        # A missing tool is reported by the step that needs it.
        with contextlib.suppress(Untested):
            job.execute(*command)
    job.notes += [f"{target['name']}: {target['description']}" for target in devices(job, "devices")]


def compile_build(job: Job, name: str, is_forced: bool) -> None:
    """Build in the one tree, and keep a copy of the binaries. An attempt goes on where the last one stopped."""
    tree, build = job.work / "tree", job.work / name
    options = [f"-DFORCE_CUBLAS={is_forced}", "-DCMAKE_BUILD_TYPE=Release", *job.platform.cmake, *job.cmake]
    job.require("cmake", "-S", job.kit, "-B", tree, "-G", "Ninja", *options)
    job.require("cmake", "--build", tree, "--target", "llama-simple")
    shutil.rmtree(build, ignore_errors=True)
    shutil.copytree(tree / "bin", build, symlinks=True)

    device = job.platform.devices[0]
    found = [target for target in devices(job, f"{job.name}-devices", "--lib", build) if target["name"] == device]
    if not found:
        raise Untested(f"the build has no {device}: see {job.name}.log")
    if job.platform.is_card and ("FORCE_CUBLAS" in str(found[0].get("build_features"))) != is_forced:
        raise Untested(f"the build {'does not force' if is_forced else 'forces'} cuBLAS")
    job.notes.append(f"{device}: {found[0]['description']}")


def build(job: Job) -> None:
    """llama.cpp as usual, for this card alone"""
    job.execute("cc", "-O1", "-shared", "-fPIC", job.kit / "launches.c", "-o", "launches.so", "-ldl", "-pthread")
    compile_build(job, "usual", is_forced=False)


def build_cublas(job: Job) -> None:
    """the same with forced cuBLAS, which recompiles two files"""
    compile_build(job, "cublas", is_forced=True)


def suite_on(job: Job, build: str) -> None:
    """Run the suite on a build, and log what it launches."""
    log = job.reports / f"{job.name}.launches"
    target = ["--backend", job.platform.devices[0], "--lib", str(job.work / build)]
    options = ["--fail-on", "new", "--budget", "30", *job.platform.suite]
    job.conform(job.name, "run", *target, *options, **probes.logging(job, log))
    job.notes.append(f"{len(probes.launched(log))} kernels were launched")


def trace_on(job: Job, name: str, build: str, model: str, expected: tuple[str, ...], **variables: str) -> None:
    """Trace a few tokens. llama.cpp falls back to the CPU without an error, so the devices are checked."""
    command = [f"{job.work}/{build}/llama-simple", "-m", f"{job.kit}/models/{model}.gguf", "-n", "4", PROMPT]
    variables |= probes.logging(job, job.reports / f"{name}.launches")
    options = ["--fail-on", "new", "--bundles", str(job.work / "bundles")]
    report = job.conform(name, "trace", *options, "--", *command, **variables)
    used = {result["target"] for result in report.get("results", [])}
    job.gaps += [f"{name} judged no node on {device}" for device in expected if device not in used]


def ggml(job: Job) -> None:
    """`standard` on the usual build"""
    suite_on(job, "usual")


def trace(job: Job) -> None:
    """traces of SmolLM2's first layers in Q5_K_M, and of a random model with experts and DeltaNet"""
    for model in ("smollm2", "hybrid"):
        trace_on(job, f"trace-{model}", "usual", model, job.platform.devices[:1])


def cublas(job: Job) -> None:
    """`standard` with forced cuBLAS, where f16-overflow is expected"""
    suite_on(job, "cublas")


def probe(job: Job) -> None:
    """the kernels and the error of single cases, on each build that is there"""
    probes.record(job, [build for build in ("usual", "cublas") if (job.work / build).is_dir()])


def copies(job: Job) -> None:
    """copies, and a trace, between two devices that ggml makes of the card"""
    pair = job.platform.devices
    targets = ["--backend", ",".join(pair), "--lib", str(job.work / "usual")]
    job.conform(job.name, "run", *targets, "--op", "copy", "--fail-on", "new", GGML_CUDA_DEVICES="2")
    trace_on(job, "trace-copies", "usual", "smollm2", pair, GGML_CUDA_DEVICES="2")


def own_kernels(job: Job, backends: tuple[str, ...], are_variants: bool) -> None:
    """Run those of our targets. A software renderer counts only in a rehearsal, and hazards not in variants."""
    names = [
        target["name"]
        for target in devices(job, "devices")
        if target["name"].split(":")[0] in backends
        and bool(target.get("variant")) == are_variants
        and not (target.get("software") and job.platform.is_card)
    ]
    if not names:
        raise Untested(f"{' or '.join(backends)} has no GPU: see {job.name}.log")
    options = ["--fail-on", "fail" if are_variants else "hazard", "--budget", "20", *job.platform.own_suite]
    job.conform(job.name, "run", "--backend", ",".join(names), *options)


def cuda(job: Job) -> None:
    """`standard` on our CUDA kernels"""
    own_kernels(job, (job.platform.own_backend,), are_variants=False)


def vulkan(job: Job) -> None:
    """`standard` on our Vulkan kernels"""
    own_kernels(job, ("vulkan",), are_variants=False)


def variants(job: Job) -> None:
    """`standard` on their f16 and cuBLAS variants"""
    own_kernels(job, (job.platform.own_backend, "vulkan"), are_variants=True)


@dataclass(frozen=True)
class Step:
    """A part of the run. Its action's docstring is its help."""

    name: str
    action: Callable[[Job], None]
    # Its share of a whole run. These are estimates: none has been timed on a card.
    seconds: int
    needs: str = ""
    expects_findings: bool = False


STEPS = {
    step.name: step
    for step in (
        Step("machine", machine, 20),
        Step("build", build, 480),
        Step("ggml", ggml, 180, needs="build"),
        Step("trace", trace, 50, needs="build"),
        Step("build-cublas", build_cublas, 90, needs="build"),
        Step("cublas", cublas, 150, needs="build-cublas", expects_findings=True),
        Step("probes", probe, 70, needs="build"),
        Step("copies", copies, 40, needs="build"),
        Step("cuda", cuda, 170),
        Step("vulkan", vulkan, 140),
        Step("variants", variants, 80),
    )
}
