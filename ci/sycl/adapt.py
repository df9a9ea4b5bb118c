"""Adapt a copy of ggml's SYCL backend to Intel's CPU runtime, and group its files into a few units.

Usage: adapt.py FOLDER

Kernels stay as they are, the runtime's coarse `native::exp` included. No edit adds or removes a line,
so an assert names the line that it has upstream.
"""

import re
import sys
from pathlib import Path

# Attention has most of the backend's kernels, and each takes long to compile. Other sizes and types are declined.
HEAD_SIZES = (64, 128)
CACHE_TYPES = ("f16", "q4_0", "q8_0")

# Parsing SYCL's headers costs more than most files do, so all but these large ones share a unit.
ALONE = ("ggml-sycl", "dmmv", "mmq", "mmvq")

# What dispatch asks about the device, answered as for an Arc B580.
CARD = {
    "devices[i].hw_info.arch": "gpu_arch::intel_gpu_bmg_g21",
    "devices[i].opt_feature.reorder": "true",
    "devices[i].smpbo": "128 * 1024",
    "devices[i].nsm": "10",
    "devices[i].max_wg_per_cu": "6",
    "max_work_group_sizes[i]": "1024",
}
DESCRIPTION = "SYCL kernels on a CPU runtime, dispatched as for an Arc B580: "


def edit(path: Path, pattern: str, replacement: str) -> None:
    """Replace every match. A pattern that is gone means that upstream changed, and must not pass unseen."""
    text, count = re.subn(pattern, replacement, path.read_text(encoding="utf-8"))
    if not count:
        sys.exit(f"{path} has nothing that matches {pattern}")
    path.write_text(text, encoding="utf-8")


def fit_the_runtime(folder: Path) -> None:
    """Start without a GPU platform, and avoid `pown`, which the runtime lacks for sub-groups of 32."""
    helper = folder / "dpct/helper.hpp"
    edit(helper, r"throw [^;]*preferred GPU platform[^;]*;", "return result;")
    edit(helper, r"(float pow\(.*)sycl::pown\(a, b\)", r"\1sycl::pow(a, float(b))")


def pose_as_a_card(folder: Path) -> None:
    """Take a card's decisions, and say in the device's description that it is none."""
    main = folder / "ggml-sycl.cpp"
    answers = " ".join(f"info.{field} = {value};" for field, value in CARD.items())
    edit(main, r"(hw_info = get_device_hw_info.*;)", rf"\1 {answers}")
    edit(main, r"(->description = )(prop\.get_name)", rf'\1std::string("{DESCRIPTION}") + \2')


def offer_a_fix(folder: Path) -> None:
    """soft_max overruns its local memory on long rows, which here ends the worker. On request it gets enough."""
    room = 'ggml_sycl_get_env("GGML_SYCL_PAD_SOFT_MAX", 0) * 64 * sizeof(float)'
    edit(folder / "softmax.cpp", r"(size_t nbytes_shared(?:_low)? =)", rf"\1 {room} +")


def narrow_attention(folder: Path) -> None:
    """Decline the instances that are left out, and drop the calls of them. MKL's path is chosen earlier, and stays."""
    kept = "|".join(map(str, HEAD_SIZES))
    is_left_out = " && ".join(f"K->ne[0] != {size}" for size in HEAD_SIZES)
    edit(folder / "common.hpp", r"#define GGML_SYCL_FA_ALL_QUANTS.*", "")
    edit(folder / "fattn.cpp", r"(switch \(K->ne\[0\]\))", rf"if ({is_left_out}) return BEST_FATTN_KERNEL_NONE; \1")
    edit(folder / "fattn.cpp", rf"FATTN_VEC_CASE\( *(?!{kept})\d+,[^)]*\)", "")
    edit(folder / "fattn-tile.cpp", rf"\w+_tile_case< *(?!{kept})\d+,.*;", "")
    for instance in (folder / "template-instances").glob("fattn-vec-*.cpp"):
        edit(instance, rf"DECL_\w+\( *(?!{kept})\d+,.*;", "")


def write_units(folder: Path) -> None:
    """Write the files to compile into `units`."""
    # The one header without a guard.
    edit(folder / "fattn-tile.hpp", r"\A([\s\S]*?\n)\n", r"\1#pragma once\n")
    sources = {path.stem for path in folder.glob("*.cpp")}
    attention = sorted(name for name in sources if name.startswith("fattn"))
    instances = [f"tile-instance-dkq{size}-dv{size}" for size in HEAD_SIZES]
    instances += [f"vec-instance-{cache}-{cache}" for cache in CACHE_TYPES]
    units = {name: [name] for name in ALONE}
    units["attention"] = attention + [f"template-instances/fattn-{name}" for name in instances]
    units["rest"] = sorted(sources.difference(ALONE, attention))
    (folder / "units").mkdir()
    for unit, names in units.items():
        includes = "".join(f'#include "../{name}.cpp"\n' for name in names)
        (folder / f"units/{unit}.cpp").write_text(includes, encoding="utf-8")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    for change in (fit_the_runtime, pose_as_a_card, offer_a_fix, narrow_attention, write_units):
        change(Path(sys.argv[1]))
