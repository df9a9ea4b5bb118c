"""Write golden vectors for attention, the scans, routing and rope, as PyTorch and transformers compute them.

Usage: ops.py [OUTPUT_FOLDER]

Each vector is a case id, the bytes of its inputs and the values of its outputs. Tensors here have ggml's dimensions in
reverse. Where ggml's conventions differ, the inputs are rearranged, and the arithmetic is always the library's.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace

import torch
import transformers
from torch import Tensor
from transformers.models.bloom import modeling_bloom as bloom
from transformers.models.deepseek_v3 import modeling_deepseek_v3 as deepseek
from transformers.models.gemma2 import modeling_gemma2 as gemma2
from transformers.models.gpt_oss import modeling_gpt_oss as gpt_oss
from transformers.models.kimi_linear import modeling_kimi_linear as kimi
from transformers.models.llama import modeling_llama as llama
from transformers.models.mamba import modeling_mamba as mamba
from transformers.models.mamba2 import modeling_mamba2 as mamba2
from transformers.models.qwen3_moe import modeling_qwen3_moe as qwen3_moe
from transformers.models.qwen3_next import modeling_qwen3_next as qwen3_next

# The id, the function that computed it, the inputs, and the outputs.
Vector = tuple[str, str, list[Tensor], list[Tensor]]


def joined(*tensors: Tensor) -> Tensor:
    """Return the tensors' values one after another, as ggml's scans do."""
    return torch.cat([tensor.flatten() for tensor in tensors])


def attention() -> Iterator[Vector]:
    """Grouped heads with a mask, then sinks, a soft cap and ALiBi."""
    q, k, v = 2 * torch.randn(2, 6, 3, 8), torch.randn(2, 2, 5, 8), torch.randn(2, 2, 5, 4)
    hidden = torch.ones(3, 5).triu(3).bool() | (torch.arange(5) == torch.arange(2).reshape(2, 1, 1, 1))
    distances = (torch.arange(5) - torch.arange(2, 5).unsqueeze(1)).float().masked_fill(hidden, -torch.inf)
    mask, sinks = torch.zeros_like(distances).masked_fill(hidden, -torch.inf), torch.randn(6)
    case = "flash_attn/type_k=f32,type_v=f32,d=8,d_v=4,heads=6,kv_heads=2,n=3,kv=5,seqs=2"
    module = SimpleNamespace(num_key_value_groups=3, sinks=sinks, training=False)
    fused = torch.nn.functional.scaled_dot_product_attention
    yield (
        case,
        "torch scaled_dot_product_attention",
        [q, k, v, mask.half()],
        [fused(q, k, v, mask, enable_gqa=True).transpose(1, 2)],
    )
    out, _ = gpt_oss.eager_attention_forward(module, q, k, v, mask, scaling=8**-0.5)
    yield f"{case},sinks=yes", "gpt_oss.eager_attention_forward", [q, k, v, mask.half(), sinks], [out]
    out, _ = gemma2.eager_attention_forward(module, q, k, v, mask, scaling=8**-0.5, softcap=2.0)
    yield f"{case},softcap=2", "gemma2.eager_attention_forward", [q, k, v, mask.half()], [out]
    slopes = bloom.build_alibi_tensor(torch.ones(1, 2), 6, torch.float32)[:, :, 1:]
    out = fused(q, k, v, slopes * distances, enable_gqa=True).transpose(1, 2)
    yield f"{case},alibi=8", "bloom.build_alibi_tensor", [q, k, v, distances.half()], [out]


def delta_net() -> Iterator[Vector]:
    """Both kinds of gate. ggml tiles key heads where transformers repeats each, and its state is transposed."""
    q, k = torch.nn.functional.normalize(torch.randn(2, 2, 5, 2, 4), dim=-1)
    v, beta, state = torch.randn(2, 5, 4, 4), torch.rand(2, 5, 4), torch.randn(2, 4, 4, 4)
    for gate, g, module, name in [
        ("scalar", -torch.rand(2, 5, 4), qwen3_next, "torch_recurrent_gated_delta_rule"),
        ("channel", -torch.rand(2, 5, 4, 4), kimi, "recurrent_kimi_delta_attention"),
    ]:
        tiled = q.repeat(1, 1, 2, 1), k.repeat(1, 1, 2, 1)
        out, final = getattr(module, name)(*tiled, v, g, beta, initial_state=state.mT, output_final_state=True)
        case = f"gdn/d=4,heads=4,kv_heads=2,n=5,seqs=2,gate={gate}"
        yield case, name, [q, k, v, g, beta, state], [joined(out, final.mT)]


def selective_scan() -> Iterator[Vector]:
    """Mamba-2 in chunks, with groups and state slots; and Mamba-1, whose function starts from zeros."""
    state, ids = torch.randn(3, 4, 3, 5), torch.tensor([2, 0], dtype=torch.int32)
    x, dt, a, (b, c) = torch.randn(2, 6, 4, 3), torch.randn(2, 6, 4), -torch.rand(4), torch.randn(2, 2, 6, 2, 5)
    options = {"initial_states": state[ids], "dt_softplus": True, "return_final_states": True}
    results = mamba2.mamba2_chunk_scan(x, dt, a, b, c, 4, **options)
    case = "ssm_scan/mamba=2,d=5,channels=3,heads=4,groups=2,n=6,seqs=2,slots=3"
    yield case, "mamba2.mamba2_chunk_scan", [state, x, dt, a, b, c, ids], [joined(*results)]

    x, a, (b, c) = torch.randn(2, 6, 4), -torch.rand(4, 5), torch.randn(2, 2, 6, 5)
    out, final = mamba.mamba_selective_scan(x.mT, dt.mT, a, b.mT, c.mT, delta_softplus=True, return_last_state=True)
    inputs = [torch.zeros(3, 4, 5), x, dt, a, b, c, ids]
    yield (
        "ssm_scan/mamba=1,d=5,heads=4,n=6,seqs=2,slots=3",
        "mamba.mamba_selective_scan",
        inputs,
        [joined(out.mT, final)],
    )


def routing() -> Iterator[Vector]:
    """Three models' routers, whose weights are the identity so that they take logits. Best expert first."""
    logits, bias = 2 * torch.randn(4, 12), torch.randn(12) / 4
    sizes = {"num_experts_per_tok": 3, "num_experts": 12, "num_local_experts": 12, "hidden_size": 12}
    config = SimpleNamespace(norm_topk_prob=True, routed_scaling_factor=2.5, n_group=1, topk_group=1, **sizes)
    for options, kind, ranked in [
        ("gating=softmax", qwen3_moe.Qwen3MoeTopKRouter, logits),
        ("gating=late_softmax,norm=no", gpt_oss.GptOssTopKRouter, logits),
        ("gating=sigmoid,bias=yes,scale=2.5", deepseek.DeepseekV3TopkRouter, logits.sigmoid() + bias),
    ]:
        router = kind(config)
        router.weight.copy_(torch.eye(12))
        router.e_score_correction_bias = bias
        _, weights, ids = router(logits)
        order = ranked.gather(1, ids).argsort(descending=True)
        inputs = [logits, bias] if "bias" in options else [logits]
        outputs = [ids.gather(1, order), weights.gather(1, order)]
        yield f"moe_route/experts=12,used=3,n=4,{options}", kind.__name__, inputs, outputs


def rope() -> Iterator[Vector]:
    """NeoX pairs, plain and with YaRN. Our YaRN cases also ask for a factor of 1.125."""
    x, positions = torch.randn(1, 3, 1, 32), torch.tensor([1, 17, 300], dtype=torch.int32)
    yarn: dict[str, object] = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32768}
    plain: dict[str, object] = {"rope_type": "default"}
    for option, parameters, factor in [("yarn=1", plain, 1.0), ("yarn=4", yarn, 1.125)]:
        config = transformers.LlamaConfig(
            head_dim=32, max_position_embeddings=131072, rope_parameters={"rope_theta": 1e6, **parameters}
        )
        cos, sin = llama.LlamaRotaryEmbedding(config)(x, positions[None])
        out, _ = llama.apply_rotary_pos_emb(x, x, cos, sin, unsqueeze_dim=2)
        case = f"rope/d=32,heads=1,n=3,mode=neox,base=1000000,{option}"
        yield case, "llama.LlamaRotaryEmbedding", [x, positions], [out * factor]


def main(arguments: list[str]) -> None:
    """Write one file for each op."""
    folder = Path(arguments[0]) if arguments else Path(__file__).parent / "ops"
    torch.set_grad_enabled(False)
    versions = f"torch {torch.__version__.split('+')[0]}, transformers {transformers.__version__}"
    for make in (attention, delta_net, selective_scan, routing, rope):
        torch.manual_seed(0)
        vectors = [
            {
                "case": case,
                "origin": f"{function} ({versions})",
                "inputs": [tensor.contiguous().numpy().tobytes().hex() for tensor in inputs],
                "outputs": [" ".join(f"{value:.8g}" for value in tensor.flatten().tolist()) for tensor in outputs],
            }
            for case, function, inputs, outputs in make()
        ]
        op = str(vectors[0]["case"]).split("/")[0]
        (folder / f"{op}.json").write_text(json.dumps(vectors, indent=1) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main(sys.argv[1:])
