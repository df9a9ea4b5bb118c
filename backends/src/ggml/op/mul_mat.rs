//! `ggml_mul_mat`.

use conform_ops::{Problem, mul_mat::Params};

use super::{Graph, Refusal, Tensor};

pub(super) fn build(graph: &Graph, problem: &Problem) -> Result<Vec<Tensor>, Refusal> {
    // SAFETY: this is the constructor's signature.
    let node = unsafe { graph.node("ggml_mul_mat", (graph.inputs[0], graph.inputs[1]))? };
    if Params::of(&problem.case).f32_precision {
        graph.require_f32(node, "ggml_mul_mat_set_prec")?;
    }
    Ok(vec![node])
}
