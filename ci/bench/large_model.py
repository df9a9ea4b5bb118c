"""Write a random Llama of 4 GiB, with the tokenizer and the layout of the tests' dense model.

Usage: large_model.py FILE
"""

import os
import sys
from pathlib import Path

import gguf
import numpy as np

LAYERS, WIDTH, FEED_FORWARD = 22, 4096, 11008
SHAPES = {
    "attn_q": (WIDTH, WIDTH), "attn_k": (WIDTH // 4, WIDTH), "attn_v": (WIDTH // 4, WIDTH),
    "attn_output": (WIDTH, WIDTH), "ffn_gate": (FEED_FORWARD, WIDTH), "ffn_up": (FEED_FORWARD, WIDTH),
    "ffn_down": (WIDTH, FEED_FORWARD),
}  # fmt: skip
Q8_0 = gguf.GGMLQuantizationType.Q8_0


def main(path: Path) -> None:
    """Every layer has the same weights, which takes less time to draw and no less to compute."""
    small = gguf.GGUFReader(Path(os.environ["CONFORM_CACHE"], "models/dense-f16.gguf"))
    writer, random = gguf.GGUFWriter(path, "llama"), np.random.default_rng(0)
    sizes = {
        "block_count": LAYERS, "embedding_length": WIDTH, "feed_forward_length": FEED_FORWARD,
        "attention.head_count": 32, "attention.head_count_kv": 8,
    }  # fmt: skip
    for key, field in small.fields.items():
        if key.startswith(("llama.", "tokenizer.")):
            value = sizes.get(key.removeprefix("llama."), field.contents())
            writer.add_key_value(key, value, field.types[0], sub_type=field.types[-1])
    vocabulary = len(small.fields["tokenizer.ggml.tokens"].data)
    weights = {
        name: gguf.quants.quantize(random.standard_normal(shape, np.float32) / np.float32(shape[1] ** 0.5), Q8_0)
        for name, shape in (SHAPES | {"token_embd": (vocabulary, WIDTH)}).items()
    }
    writer.add_tensor("token_embd.weight", weights["token_embd"], raw_dtype=Q8_0)
    writer.add_tensor("output_norm.weight", np.ones(WIDTH, np.float32))
    for layer in range(LAYERS):
        for name in ("attn_norm", "ffn_norm"):
            writer.add_tensor(f"blk.{layer}.{name}.weight", np.ones(WIDTH, np.float32))
        for name in SHAPES:
            writer.add_tensor(f"blk.{layer}.{name}.weight", weights[name], raw_dtype=Q8_0)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
