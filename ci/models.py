"""Write the models that the tests trace: SmolLM2-135M in f16, a loud twin of it, and tiny random ones.

Usage: models.py FOLDER
"""

import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"

Floats = NDArray[np.float32]
Tensors = Iterator[tuple[str, Floats]]
Shapes = dict[str, tuple[int, ...]]

FEED_FORWARD: Shapes = {"ffn_gate": (512, 256), "ffn_up": (512, 256), "ffn_down": (256, 512)}
ATTENTION: Shapes = {
    "attn_norm": (256,), "attn_q": (256, 256), "attn_k": (128, 256), "attn_v": (128, 256), "attn_output": (256, 256),
}  # fmt: skip
SCAN: Shapes = {
    "attn_norm": (256,), "ssm_in": (1544, 256), "ssm_conv1d": (1024, 4), "ssm_conv1d.bias": (1024,),
    "ssm_dt.bias": (8,), "ssm_a": (8, 1), "ssm_d": (8, 1), "ssm_norm": (2, 256), "ssm_out": (256, 512),
}  # fmt: skip
SCAN_KEYS: dict[str, Any] = {
    "context_length": 4096, "embedding_length": 256, "attention.layer_norm_rms_epsilon": 1e-5,
    "ssm.conv_kernel": 4, "ssm.inner_size": 512, "ssm.state_size": 128, "ssm.time_step_rank": 8, "ssm.group_count": 2,
}  # fmt: skip


def save(writer: gguf.GGUFWriter, keys: dict[str, Any], tensors: Tensors) -> None:
    """Write a GGUF file whose matrices are f16, as llama.cpp's converter would."""
    for key, value in keys.items():
        writer.add_key_value(
            key, value, gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
        )
    for name, values in tensors:
        is_small = any(part in name for part in ("gate_inp", "conv1d", "norm", "ssm_a", "ssm_d", "position"))
        writer.add_tensor(name, values.astype(np.float16 if values.ndim > 1 and not is_small else np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write(path: Path, arch: str, keys: dict[str, Any], tokenizer: dict[str, Any], tensors: Tensors) -> None:
    """Write a model of text."""
    writer = gguf.GGUFWriter(path, arch)
    vocabulary = tokenizer["model"]["vocab"]
    special = {token["id"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
    kinds = [gguf.TokenType.CONTROL if at in special else gguf.TokenType.NORMAL for at in range(len(vocabulary))]
    writer.add_token_types(kinds)
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    writer.add_add_bos_token(False)
    save(writer, {f"{arch}.{key}": value for key, value in keys.items()}, tensors)


def converted(folder: Path, config: dict[str, Any]) -> Tensors:
    """The tensors of a bf16 Llama checkpoint, under ggml's names."""
    data = np.memmap(folder / "model.safetensors", dtype=np.uint8, mode="r")
    start = 8 + int(data[:8].view(np.uint64)[0])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head = config["hidden_size"] // config["num_attention_heads"]
    for name, entry in json.loads(bytes(data[8:start])).items():
        if name == "__metadata__":
            continue
        first, last = entry["data_offsets"]
        bits = data[start + first : start + last].view(np.uint16).astype(np.uint32) << 16
        values = bits.view(np.float32).reshape(entry["shape"])
        if "q_proj" in name or "k_proj" in name:
            # The checkpoint turns the two halves of a head against each other, and ggml neighbours.
            values = values.reshape(-1, 2, head // 2, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
        yield str(names.get_name(name, try_suffixes=(".weight",))), values


def loud(tensors: Tensors) -> Tensors:
    """The same model with 64 times the activations in the one layer that already has the largest."""
    factors = {"blk.11.ffn_up.weight": 64, "blk.11.ffn_down.weight": 1 / 64}
    for name, values in tensors:
        yield name, values * np.float32(factors.get(name, 1))


def drawn(shapes: Shapes) -> Tensors:
    """Random tensors that keep activations near 1."""
    random = np.random.default_rng(0)
    for name, shape in shapes.items():
        values = random.standard_normal(shape)
        if "norm" in name:
            values = 1 + values / 8
        elif name.endswith("ssm_a"):
            values = -np.exp(values - 2)
        else:
            values /= np.sqrt(shape[-1])
        yield name, values.astype(np.float32)


def layer(index: int, shapes: Shapes) -> Shapes:
    """The shapes under their names in one layer."""
    suffixes = {"ssm_a": "", "ssm_d": "", "ssm_dt.bias": "", "ssm_conv1d.bias": ""}
    return {f"blk.{index}.{name}{suffixes.get(name, '.weight')}": shape for name, shape in shapes.items()}


def llama(path: Path, tokenizer: dict[str, Any], experts: int) -> None:
    """Four layers of attention, each with one feed-forward block or with experts."""
    keys = {
        "block_count": 4, "context_length": 4096, "embedding_length": 256, "feed_forward_length": 512,
        "attention.head_count": 4, "attention.head_count_kv": 2, "attention.layer_norm_rms_epsilon": 1e-5,
        "rope.freq_base": 1e5, "expert_count": experts, "expert_used_count": min(experts, 2),
    }  # fmt: skip
    routed = {f"{name}_exps": (experts, *shape) for name, shape in FEED_FORWARD.items()}
    own = ATTENTION | {"ffn_norm": (256,)} | (routed | {"ffn_gate_inp": (experts, 256)} if experts else FEED_FORWARD)
    shapes = ends(tokenizer)
    for index in range(4):
        shapes |= layer(index, own)
    write(path, "llama", keys, tokenizer, drawn(shapes))


def hybrid(path: Path, tokenizer: dict[str, Any]) -> None:
    """Qwen3.5's layout: three DeltaNet layers and one of attention, each with routed and shared experts."""
    keys = {
        "block_count": 4, "context_length": 4096, "embedding_length": 256,
        "attention.head_count": 4, "attention.head_count_kv": 2, "attention.key_length": 64,
        "attention.value_length": 64, "attention.layer_norm_rms_epsilon": 1e-6,
        "rope.dimension_count": 32, "rope.dimension_sections": [6, 5, 5, 0], "rope.freq_base": 1e7,
        "expert_count": 8, "expert_used_count": 2, "expert_feed_forward_length": 256,
        "expert_shared_feed_forward_length": 256, "full_attention_interval": 4,
        "ssm.conv_kernel": 4, "ssm.inner_size": 256, "ssm.state_size": 64, "ssm.time_step_rank": 4, "ssm.group_count": 2,
    }  # fmt: skip
    square = (256, 256)
    common: Shapes = {
        "attn_norm": (256,), "post_attention_norm": (256,), "ffn_gate_inp": (8, 256), "ffn_gate_inp_shexp": (256,),
        **{f"ffn_{part}_exps": (8, *square) for part in ("gate", "up", "down")},
        **{f"ffn_{part}_shexp": square for part in ("gate", "up", "down")},
    }  # fmt: skip
    delta: Shapes = {
        "attn_qkv": (512, 256), "attn_gate": square, "ssm_conv1d": (512, 4), "ssm_dt.bias": (4,), "ssm_a": (4,),
        "ssm_beta": (4, 256), "ssm_alpha": (4, 256), "ssm_norm": (64,), "ssm_out": square,
    }  # fmt: skip
    attention: Shapes = {
        "attn_q": (512, 256), "attn_k": (128, 256), "attn_v": (128, 256), "attn_output": square,
        "attn_q_norm": (64,), "attn_k_norm": (64,),
    }  # fmt: skip
    shapes = ends(tokenizer)
    for index in range(4):
        shapes |= layer(index, common | (attention if index == 3 else delta))
    write(path, "qwen35moe", keys, tokenizer, drawn(shapes))


def mamba2(path: Path, tokenizer: dict[str, Any]) -> None:
    """Two layers, with eight heads in two groups."""
    keys = SCAN_KEYS | {"block_count": 2, "feed_forward_length": 0, "attention.head_count": 8}
    write(path, "mamba2", keys, tokenizer, drawn(ends(tokenizer) | layer(0, SCAN) | layer(1, SCAN)))


def granite(path: Path, tokenizer: dict[str, Any]) -> None:
    """A hybrid that older builds know too: two layers of Mamba-2 around one of attention."""
    keys = SCAN_KEYS | {
        "block_count": 3, "feed_forward_length": 512, "attention.head_count": 4, "attention.head_count_kv": [0, 2, 0],
    }  # fmt: skip
    shapes = ends(tokenizer)
    for index, mixer in enumerate([SCAN, ATTENTION, SCAN]):
        shapes |= layer(index, mixer | {"ffn_norm": (256,)} | FEED_FORWARD)
    write(path, "granitehybrid", keys, tokenizer, drawn(shapes))


def projector(path: Path) -> None:
    """Gemma 3's way from an image to embeddings, for the random models: one layer, over 8 by 8 patches."""
    sizes = {
        "image_size": 64, "patch_size": 8, "embedding_length": 128, "feed_forward_length": 256, "projection_dim": 256,
        "block_count": 1, "attention.head_count": 2, "attention.layer_norm_epsilon": 1e-6,
        "image_mean": 3 * [0.5], "image_std": 3 * [0.5],
    }  # fmt: skip
    keys = {"clip.has_vision_encoder": True, "clip.projector_type": "gemma3", "clip.use_gelu": True}
    weights: Shapes = {f"blk.0.attn_{part}": (128, 128) for part in ("q", "k", "v", "out")} | {
        "patch_embd": (128, 3, 8, 8), "blk.0.ln1": (128,), "blk.0.ln2": (128,), "post_ln": (128,),
        "blk.0.ffn_up": (256, 128), "blk.0.ffn_down": (128, 256),
    }  # fmt: skip
    shapes: Shapes = {"v.position_embd.weight": (64, 128)}
    shapes |= {"mm.soft_emb_norm.weight": (128,), "mm.input_projection.weight": (128, 256)}
    for name, shape in weights.items():
        shapes |= {f"v.{name}.weight": shape, f"v.{name}.bias": shape[:1]}
    save(gguf.GGUFWriter(path, "clip"), keys | {f"clip.vision.{key}": sizes[key] for key in sizes}, drawn(shapes))


def ends(tokenizer: dict[str, Any]) -> Shapes:
    """The embeddings, which also make the logits, and the last norm."""
    return {"token_embd.weight": (len(tokenizer["model"]["vocab"]), 256), "output_norm.weight": (256,)}


def main(folder: Path) -> None:
    """Download the checkpoint, and write the models. The random ones borrow its tokenizer."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as source:
        files = ["config.json", "tokenizer.json", "model.safetensors"]
        for name in files:
            hf_hub_download(REPOSITORY, name, local_dir=source)
        config, tokenizer = (json.loads(Path(source, name).read_text(encoding="utf-8")) for name in files[:2])
        keys = {
            "block_count": config["num_hidden_layers"],
            "context_length": config["max_position_embeddings"],
            "embedding_length": config["hidden_size"],
            "feed_forward_length": config["intermediate_size"],
            "attention.head_count": config["num_attention_heads"],
            "attention.head_count_kv": config["num_key_value_heads"],
            "attention.layer_norm_rms_epsilon": config["rms_norm_eps"],
            "rope.freq_base": float(config["rope_theta"]),
        }
        write(folder / "smollm2-f16.gguf", "llama", keys, tokenizer, converted(Path(source), config))
        write(folder / "loud-f16.gguf", "llama", keys, tokenizer, loud(converted(Path(source), config)))
    llama(folder / "dense-f16.gguf", tokenizer, experts=0)
    llama(folder / "moe-f16.gguf", tokenizer, experts=8)
    hybrid(folder / "hybrid-f16.gguf", tokenizer)
    granite(folder / "granite-f16.gguf", tokenizer)
    projector(folder / "projector-f16.gguf")
    mamba2(folder / "mamba2-f16.gguf", tokenizer)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
