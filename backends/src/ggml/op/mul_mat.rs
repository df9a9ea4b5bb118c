//! `ggml_mul_mat`, and the additions that backends fuse with it.

use conform_ops::{Problem, mul_mat::Params};

use super::{Binary, Context, Outputs, Unary};

pub(super) fn build(graph: &mut Context, problem: &Problem) -> Outputs {
    let is_fused = graph.inputs.len() > 2;
    let x = if is_fused { graph.transient(graph.inputs[1])? } else { graph.inputs[1] };
    let addend = graph.inputs.get(3).map(|&addend| graph.transient(addend)).transpose()?;
    let mut node = graph.binary(Binary::MulMat, graph.inputs[0], x)?;
    if Params::of(&problem.case).f32_precision {
        graph.require_f32(node, "ggml_mul_mat_set_prec")?;
    }
    for addend in graph.inputs.get(2).copied().into_iter().chain(addend) {
        node = graph.binary(Binary::Add, node, addend)?;
    }
    Ok(vec![if is_fused { graph.unary(Unary::Cont, node)? } else { node }])
}
