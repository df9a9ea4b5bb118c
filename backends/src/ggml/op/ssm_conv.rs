//! `ggml_ssm_conv`, and the bias and SiLU that backends fuse with it.

use conform_ops::{Problem, ssm_conv::has_silu};

use super::{Binary, Context, Outputs, Unary};

pub(super) fn build(graph: &mut Context, problem: &Problem) -> Outputs {
    if !has_silu(&problem.case) {
        return Ok(vec![graph.binary(Binary::SsmConv, graph.inputs[0], graph.inputs[1])?]);
    }
    let mut node = graph.binary(Binary::SsmConv, graph.transient(graph.inputs[0])?, graph.inputs[1])?;
    if let Some(&bias) = graph.inputs.get(2) {
        node = graph.binary(Binary::Add, node, bias)?;
    }
    Ok(vec![graph.unary(Unary::Cont, graph.unary(Unary::Silu, node)?)?])
}
