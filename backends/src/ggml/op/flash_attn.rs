//! `ggml_flash_attn_ext`.

use conform_ops::{DType, Problem, flash_attn::Params};

use super::{Context, Mapping, Outputs, Tensor, check_mask};
use crate::Refusal;

/// Until December 2025 a mask's rows had to be padded to a multiple of this. Later builds get no padding, which
/// would hide a kernel that reads too many.
const MASK_ROWS: usize = 64;

/// The mask that an input holds, with as many rows as the build wants.
pub(super) fn padded_mask(graph: &mut Context, slot: usize) -> Result<Tensor, Refusal> {
    if !graph.build.is_older_than([0, 9, 5]) {
        return Ok(graph.inputs[slot]);
    }
    let [kv, n, _, seqs] = graph.shape(graph.inputs[slot]);
    let rows = n.next_multiple_of(MASK_ROWS);
    let sequences = Mapping::new(2 * kv * n, (0..seqs).map(|seq| (2 * kv * n * seq, 2 * kv * rows * seq)));
    let filler = half::f16::NEG_INFINITY.to_le_bytes().into();
    graph.remap(slot, DType::F16, [kv, rows, 1, seqs], Mapping { filler, ..sequences })
}

pub(super) fn build(graph: &mut Context, problem: &Problem) -> Outputs {
    let Params { scale, max_bias, softcap, f32_precision, is_latent, .. } = Params::of(&problem.case);
    let mask = graph.optional(problem, "mask");
    check_mask(graph, mask)?;
    let mask = if mask.is_null() { mask } else { padded_mask(graph, 3)? };
    let [q, k, v] = std::array::from_fn(|slot| graph.inputs[slot]);
    let v = if is_latent { graph.view(k, graph.shape(v), graph.strides(k), 0)? } else { v };
    // SAFETY: this is the constructor's signature.
    let node = unsafe { graph.node("ggml_flash_attn_ext", (q, k, v, mask, scale, max_bias, softcap))? };
    graph.add_sinks(node, "ggml_flash_attn_ext_add_sinks", graph.optional(problem, "sinks"))?;
    if f32_precision {
        graph.require_f32(node, "ggml_flash_attn_ext_set_prec")?;
    }
    Ok(vec![node])
}
