"""Say which kernels each case launches, without making its data or computing anything.

Usage: ci/cuda/run --launch-only --log FILE python launches.py BUILD <IDS

For each id of mul_mat, mul_mat_id or flash_attn there is one line of kernels, with tabs between them. It is empty if
the device declines the case, or if the case has an option that may change the kernel and that is not built here.
A case that crashes ggml ends the program.
"""

import ctypes
import functools
import os
import sys
from collections.abc import Callable
from ctypes import c_bool, c_char_p, c_float, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

Keys = dict[str, str]

# These change only the data, or the CPU's part.
IDLE_KEYS = {"data", "mag", "mag_w", "threads", "window", "scale_d", "routing", "view_ids"}
# llama.cpp's layouts keep the alignment of dense tensors, which is all that the choice of an attention kernel sees.
IDLE_OPTIONS = {("view_q", "swap12"), ("view_kv", "cache")}
F32_PRECISION = 10


class InitParams(ctypes.Structure):
    """ggml_init_params."""

    _fields_ = [("bytes", c_size_t), ("memory", c_void_p), ("without_data", c_bool)]


# A result and the arguments. Any other function takes and returns only pointers.
SIGNATURES: dict[str, tuple[Any, list[Any]]] = {
    "init": (c_void_p, [InitParams]),
    "type_name": (c_char_p, [c_int]),
    "row_size": (c_size_t, [c_int, c_int64]),
    "new_tensor_4d": (c_void_p, [c_void_p, c_int, *[c_int64] * 4]),
    "view_4d": (c_void_p, [c_void_p, c_void_p, *[c_int64] * 4, *[c_size_t] * 4]),
    "flash_attn_ext": (c_void_p, [*[c_void_p] * 5, *[c_float] * 3]),
    "mul_mat_set_prec": (None, [c_void_p, c_int]),
    "new_graph_custom": (c_void_p, [c_void_p, c_size_t, c_bool]),
    "backend_cuda_init": (c_void_p, [c_int]),
    "backend_supports_op": (c_bool, [c_void_p, c_void_p]),
    "backend_tensor_set": (None, [c_void_p, c_void_p, c_size_t, c_size_t]),
}
TYPE_COUNT = 40


class Ggml:
    """The build's functions, without their prefix."""

    def __init__(self, build: Path) -> None:
        self.library = ctypes.CDLL(str(build / "lib/libggml-cuda.so"))

    def __getattr__(self, name: str) -> Callable[..., Any]:
        function = self.library[f"ggml_{name}"]
        function.restype = c_void_p
        if name in SIGNATURES:
            function.restype, function.argtypes = SIGNATURES[name]

        def with_pointers(*pointers: int | None) -> int | None:
            result: int | None = function(*map(c_void_p, pointers))
            return result

        bound: Callable[..., Any] = function if name in SIGNATURES else with_pointers
        setattr(self, name, bound)
        return bound


@functools.cache
def even_routing(tokens: int, used: int, experts: int) -> ctypes.Array[c_int]:
    """Ids that take the experts in turn. ggml's host code reads them when it has no kernel with ids."""
    return (c_int * (tokens * used))(*(turn % experts for turn in range(tokens * used)))


class Case:
    """The graph of one id. Each key is taken out as it is used, so that those left over are the unknown ones."""

    def __init__(self, ggml: Ggml, types: dict[str, int], keys: Keys) -> None:
        self.ggml, self.types = ggml, types
        self.keys = {key: value for key, value in keys.items() if (key, value) not in IDLE_OPTIONS}
        self.context = ggml.init(InitParams(1 << 16, None, True))
        self.uploads: list[tuple[int, ctypes.Array[c_int]]] = []

    def size(self, key: str, default: int = 1) -> int:
        """The value of a key, where 0 too means the default."""
        return int(self.keys.pop(key, 0)) or default

    def tensor(self, dtype: str, *shape: int) -> int:
        """A dense tensor."""
        tensor: int = self.ggml.new_tensor_4d(self.context, self.types[dtype], *(*shape, 1, 1, 1)[:4])
        return tensor

    def mul_mat(self) -> list[int]:
        """The nodes of a product."""
        m, n, k = self.size("m", 64), self.size("n"), self.size("k", 256)
        batch, outer = self.size("batch"), self.size("outer")
        batches = (batch * self.size("broadcast"), outer * self.size("broadcast_outer"))
        weights = self.tensor(self.keys.pop("type", "f32"), k, m, batch, outer)
        x = self.tensor(self.keys.pop("type_x", "f32"), k, n, *batches)
        nodes = [self.ggml.mul_mat(self.context, weights, x)]
        if self.keys.pop("prec", "default") == "f32":
            self.ggml.mul_mat_set_prec(nodes[0], F32_PRECISION)
        if self.keys.pop("fuse", "none") != "none":
            nodes.append(self.ggml.add(self.context, nodes[0], self.tensor("f32", m)))
        return nodes

    def mul_mat_id(self) -> list[int]:
        """The node of a routed product."""
        m, n, k = self.size("m", 64), self.size("n"), self.size("k", 256)
        experts, used = self.size("experts", 8), self.size("used", 2)
        weights = self.tensor(self.keys.pop("type", "f32"), k, m, experts)
        x = self.tensor("f32", k, used if self.keys.pop("x", "shared") == "each" else 1, n)
        ids = self.tensor("i32", used, n)
        self.uploads.append((ids, even_routing(n, used, experts)))
        return [self.ggml.mul_mat_id(self.context, weights, x, ids)]

    def flash_attn(self) -> list[int]:
        """The node of attention."""
        d, heads, n, kv = self.size("d", 128), self.size("heads", 4), self.size("n"), self.size("kv", 256)
        d_v, kv_heads, seqs = self.size("d_v", d), self.size("kv_heads", heads), self.size("seqs")
        key_type = self.keys.pop("type_k", "f16")
        q, k = self.tensor("f32", d, n, heads, seqs), self.tensor(key_type, d, kv, kv_heads, seqs)
        v = self.tensor(self.keys.pop("type_v", "f16"), d_v, kv, kv_heads, seqs)
        if self.keys.pop("v", "own") == "keys":
            row = self.ggml.row_size(self.types[key_type], d)
            v = self.ggml.view_4d(self.context, k, d_v, kv, kv_heads, seqs, row, row * kv, row * kv * kv_heads, 0)
        mask = None if self.keys.pop("mask", "causal") == "none" else self.tensor("f16", kv, n, 1, seqs)
        alibi, softcap = self.size("alibi", 0), self.size("softcap", 0)
        # One kernel serves with sinks and without, and at either precision.
        self.keys.pop("sinks", None)
        self.keys.pop("prec", None)
        return [self.ggml.flash_attn_ext(self.context, q, k, v, mask, 1, alibi, softcap)]

    def launch(self, op: str, backend: int) -> None:
        """Has the backend run the op, if it can be built and is supported."""
        ggml = self.ggml
        nodes = getattr(self, op)()
        if self.keys.keys() <= IDLE_KEYS and all(ggml.backend_supports_op(backend, node) for node in nodes):
            graph = ggml.new_graph_custom(self.context, 16, False)
            ggml.build_forward_expand(graph, nodes[-1])
            if buffer := ggml.backend_alloc_ctx_tensors(self.context, backend):
                for tensor, values in self.uploads:
                    ggml.backend_tensor_set(tensor, values, 0, ctypes.sizeof(values))
                ggml.backend_graph_compute(backend, graph)
                ggml.backend_buffer_free(buffer)
        ggml.free(self.context)


def parse(case: str) -> tuple[str, Keys]:
    """The op and the keys of an id."""
    op, _, pairs = case.strip().partition("/")
    return op, dict(pair.split("=") for pair in pairs.split(",") if pair)


def main(build: Path) -> None:
    """Launch each case, and read its kernels from the log."""
    ggml = Ggml(build)
    types = {ggml.type_name(number).decode(): number for number in range(TYPE_COUNT)}
    backend = ggml.backend_cuda_init(0)
    with open(os.environ["CUDA_STAND_IN_LOG"], "w+") as log:
        for line in sys.stdin:
            op, keys = parse(line)
            if all(value in types for key, value in keys.items() if key.startswith("type")):
                Case(ggml, types, keys).launch(op, backend)
            print(*{entry.partition("\t")[0] for entry in log}, sep="\t", flush=True)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
