//! `ggml_set_rows`, and then `ggml_get_rows` or attention on what it wrote.

use conform_ops::{DType, Problem, kv_cache};

use super::{Binary, Context, Outputs, Unary, flash_attn::padded_mask};
use crate::{Refusal, ggml::Codec};

/// Whether a fork keeps a type's values turned. Its models then turn them back with an op of its own.
fn is_rotated(graph: &Context, dtype: DType) -> bool {
    dtype.is_foreign() && (graph.has("ggml_turbo_wht") || Codec::of(graph.build).rotates(dtype))
}

pub(super) fn build(graph: &mut Context, problem: &Problem) -> Outputs {
    let (dtype, [d, heads, n, _]) = (problem.case.types()[0], problem.outputs[0].layout.shape);
    if dtype.is_foreign() && !Codec::of(graph.build).has_row_encoder(dtype) {
        return Err(Refusal::Unsupported(format!("{dtype} is only for weights: the build cannot write a row of it")));
    }
    let is_rotated = is_rotated(graph, dtype);
    if is_rotated != kv_cache::is_rotated(&problem.case) {
        return Err(Refusal::Unsupported(format!(
            "this build keeps {dtype} {}",
            if is_rotated { "rotated" } else { "as it is" }
        )));
    }
    let [x, ids, cells] = std::array::from_fn(|slot| graph.inputs[slot]);
    // In older builds the cache is no source of the node, and the allocator would not know of it.
    let (kv, empty) = (graph.shape(x)[1], graph.schedule(graph.tensor(dtype, graph.shape(x))?));
    // SAFETY: this is the constructor's signature.
    let cache = unsafe { graph.node("ggml_set_rows", (empty, x, ids))? };
    if !kv_cache::is_attended(&problem.case) {
        // With a node in between, the graph's allocator places the cache too.
        let rows = graph.reshape(graph.binary(Binary::GetRows, cache, cells)?, [d, heads, n, 1])?;
        return Ok(vec![graph.unary(Unary::Cont, rows)?]);
    }
    let cell = dtype.row_bytes(d * heads);
    let by_head = graph.view(cache, [d, kv, heads, 1], [cell, dtype.row_bytes(d), kv * cell], 0)?;
    let (q, mask, scale) = (graph.inputs[3], padded_mask(graph, 4)?, (d as f32).sqrt().recip());
    // SAFETY: this is the constructor's signature.
    let node = unsafe { graph.node("ggml_flash_attn_ext", (q, by_head, by_head, mask, scale, 0f32, 0f32))? };
    graph.require_f32(node, "ggml_flash_attn_ext_set_prec")?;
    Ok(vec![graph.unary(Unary::Cont, node)?])
}
