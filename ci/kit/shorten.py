"""Cut a model to its first layers and its commonest tokens, so that it fits the kit.

Usage: shorten.py FROM TO LAYERS

What is left writes nonsense, but computes with the weights and the activations that those layers really have.
"""

import sys
from typing import Any

import gguf

# A BPE vocabulary is in the order of its merges, so its beginning is a vocabulary too.
TOKENS = 4096


def shortened_keys(reader: gguf.GGUFReader, arch: str, layers: int) -> dict[str, Any]:
    """The metadata that changes."""
    tokens = reader.fields["tokenizer.ggml.tokens"].contents()[:TOKENS]
    known = set(tokens)
    merges = reader.fields["tokenizer.ggml.merges"].contents()
    return {
        f"{arch}.block_count": layers,
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": reader.fields["tokenizer.ggml.token_type"].contents()[:TOKENS],
        "tokenizer.ggml.merges": [merge for merge in merges if known >= {merge.replace(" ", ""), *merge.split(" ")}],
    }


def main(source: str, target: str, layers: int) -> None:
    """Copy the file without the rest. The embeddings must also make the logits, as in the models of ci/models.py."""
    reader = gguf.GGUFReader(source)
    arch = reader.fields["general.architecture"].contents()
    changed = shortened_keys(reader, arch, layers)
    writer = gguf.GGUFWriter(target, arch)
    for key, field in reader.fields.items():
        if not key.startswith("GGUF.") and key != "general.architecture":
            value = changed[key] if key in changed else field.contents()
            writer.add_key_value(key, value, *field.types)
    for tensor in reader.tensors:
        if tensor.name.startswith("blk.") and int(tensor.name.split(".")[1]) >= layers:
            continue
        rows = tensor.data[:TOKENS] if tensor.name == "token_embd.weight" else tensor.data
        writer.add_tensor(tensor.name, rows, raw_dtype=tensor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
