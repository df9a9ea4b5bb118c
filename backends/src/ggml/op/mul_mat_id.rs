//! `ggml_mul_mat_id`.

use conform_ops::Problem;

use super::{Context, Outputs, Refusal, Tensor};

pub(super) fn product(graph: &Context, weights: Tensor, x: Tensor, ids: Tensor) -> Result<Tensor, Refusal> {
    // SAFETY: this is the constructor's signature.
    unsafe { graph.node("ggml_mul_mat_id", (weights, x, ids)) }
}

pub(super) fn build(graph: &mut Context, _: &Problem) -> Outputs {
    Ok(vec![product(graph, graph.inputs[0], graph.inputs[1], graph.inputs[2])?])
}
