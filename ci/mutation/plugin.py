"""Build a copy of ggml's CPU backend that holds the mutants of a seed, as a plug-in with a device of another name."""

import json
import os
import random
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from changes import Change, changes

CACHE = Path(os.environ["CONFORM_CACHE"])
SOURCE = CACHE / "source/ggml/src/ggml-cpu"
HERE = Path(__file__).resolve().parent
DEVICE = "CPU_MUTANT"
# The repacked kernels are left out, since the peer cannot run them.
FILES = [
    "ops.cpp",
    "binary-ops.cpp",
    "unary-ops.cpp",
    "vec.cpp",
    "ggml-cpu.c",
    "arch/x86/quants.c",
    "llamafile/sgemm.cpp",
]
# Functions of the ops that no model computes, which conform does not claim to test.
OTHER_OPS = (
    r"_back|opt_step|cross_entropy|out_prod|add1|count_equal|_3d|conv_transpose_2d|timestep|win_(un)?part|rel_pos"
    r"|custom|fwht|diag_mask_zero"
)


@dataclass(frozen=True)
class Mutant:
    """One change, and where it is."""

    number: int
    file: str
    line: int
    function: str
    text: str
    change: Change

    @property
    def name(self) -> str:
        """Its place, of which no other mutant of the seed has the same."""
        return f"{self.file}:{self.line}"


@dataclass(frozen=True)
class Unit:
    """How the native build compiles one file of the backend."""

    file: str
    flags: list[str]
    object: Path


def units() -> Iterator[Unit]:
    """Yield the backend's files."""
    for entry in json.loads((CACHE / "native/compile_commands.json").read_text(encoding="utf-8")):
        if Path(entry["file"]).is_relative_to(SOURCE):
            words = shlex.split(entry["command"])
            flags, made = words[: words.index("-o")], words[words.index("-o") + 1]
            yield Unit(str(Path(entry["file"]).relative_to(SOURCE)), flags, Path(entry["directory"]) / made)


def compiled_lines(unit: Unit) -> set[int]:
    """Return the lines of a file that the preprocessor keeps on this machine."""
    path = str(SOURCE / unit.file)
    text = subprocess.run([*unit.flags, "-E", path], check=True, capture_output=True, text=True).stdout
    kept, is_own, number = set(), False, 0
    for line in text.splitlines():
        if marker := re.match(r'# (\d+) "(.*)"', line):
            number, is_own = int(marker[1]), marker[2] == path
            continue
        if is_own and line.strip():
            kept.add(number)
        number += 1
    return kept


def sites(unit: Unit) -> Iterator[tuple[str, int, str, str, list[Change]]]:
    """Yield each line of a kernel that can be changed, after its file, number and function, and before its changes."""
    kept, function, before = compiled_lines(unit), "", ""
    for number, whole in enumerate((SOURCE / unit.file).read_text(encoding="utf-8").split("\n"), 1):
        line = whole.split("//")[0].rstrip()
        if start := re.match(r"(?:class (\w+)|\w[^=;(]*?(\w+)\()", line):
            function = start[1] or start[2]
        # The rest of that file is threads and set-up.
        is_kernel = "mul_mat" in function if unit.file == "ggml-cpu.c" else not re.search(OTHER_OPS, function)
        if number in kept and is_kernel and before.endswith((";", "{", "}")) and (found := changes(line)):
            yield unit.file, number, function, line, found
        before = line if line.strip() and not line.lstrip().startswith("#") else before


def draw(seed: int, count: int) -> list[Mutant]:
    """Choose lines, then a kind of change for each, and then one of that kind."""
    rng = random.Random(seed)
    lines = [site for unit in sorted(units(), key=lambda unit: unit.file) if unit.file in FILES for site in sites(unit)]
    mutants = []
    for number, (file, line, function, text, found) in enumerate(rng.sample(lines, count)):
        kind = rng.choice(sorted({change.kind for change in found}))
        change = rng.choice([change for change in found if change.kind == kind])
        mutants.append(Mutant(number, file, line, function, text, change))
    return mutants


def renamed(text: str) -> str:
    """Return the file that registers the backend, for a device that is not the CPU which the peer compares with."""
    text = text.replace('return "CPU";', f'return "{DEVICE}";')
    text = text.replace("return GGML_BACKEND_DEVICE_TYPE_CPU;", "return GGML_BACKEND_DEVICE_TYPE_ACCEL;")
    return re.sub(r"(ggml_backend_cpu_graph_compute\(.*\) \{)", r"\1 mutant_begin(cgraph);", text)


def compile_unit(unit: Unit, mutants: list[Mutant], folder: Path) -> tuple[Path, list[Mutant]]:
    """Compile a file with those of its mutants that compile, and return the object and those."""
    if unit.file not in [*FILES, "ggml-cpu.cpp"]:
        return unit.object, []
    own, copy = [mutant for mutant in mutants if mutant.file == unit.file], folder / "source" / unit.file
    made = copy.with_name(copy.name + ".o")
    flags = [flag.replace(str(SOURCE), str(folder / "source")) for flag in unit.flags]
    command = [*flags, "-O2", "-DGGML_BACKEND_DL", "-include", str(HERE / "switch.h"), "-c", str(copy), "-o", str(made)]
    while True:
        lines = (SOURCE / unit.file).read_text(encoding="utf-8").split("\n")
        for mutant in own:
            lines[mutant.line - 1] = mutant.change.switched(mutant.text, mutant.number)
        text = "\n".join(lines)
        copy.write_text(text if unit.file in FILES else renamed(text), encoding="utf-8")
        result = subprocess.run(command, check=False, capture_output=True, text=True)
        if result.returncode == 0:
            return made, own
        refused = [mutant for mutant in own if f"{copy}:{mutant.line}:" in result.stderr]
        if not refused:
            raise RuntimeError(result.stderr)
        own = [mutant for mutant in own if mutant not in refused]


def build(mutants: list[Mutant], plugin: Path) -> list[Mutant]:
    """Write the plug-in, and return the mutants that it holds."""
    folder = plugin.parent
    shutil.copytree(SOURCE, folder / "source", dirs_exist_ok=True)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        made = list(pool.map(lambda unit: compile_unit(unit, mutants, folder), units()))
    switch = ["-I", str(CACHE / "source/ggml/include"), "-x", "c", str(HERE / "switch.c")]
    # Its functions have the names of the healthy backend's, and must call each other.
    link = ["-shared", "-fPIC", "-fopenmp", "-Wl,-Bsymbolic", "-L", str(CACHE / "native/bin"), "-lggml-base"]
    subprocess.run(["c++", *(str(path) for path, _ in made), *link, *switch, "-o", str(plugin)], check=True)
    shutil.rmtree(folder / "source")
    return sorted((mutant for _, own in made for mutant in own), key=lambda mutant: mutant.number)
