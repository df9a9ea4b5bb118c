//! `ggml_rms_norm`, and the product and sum that backends fuse with it.

use conform_ops::{Problem, rms_norm::epsilon};

use super::{Binary, Context, Outputs, Unary};

pub(super) fn build(graph: &mut Context, problem: &Problem) -> Outputs {
    // SAFETY: this is the constructor's signature.
    let norm = |x, suffix: &str| unsafe { graph.node(&format!("ggml_rms_norm{suffix}"), (x, epsilon(&problem.case))) };
    let Some(&weight) = graph.inputs.get(1) else { return Ok(vec![graph.on_first(problem, norm)?]) };
    let suffix = if problem.case.is_in_place() && problem.inputs[0].layout.is_contiguous() { "_inplace" } else { "" };
    let mut node = graph.binary(Binary::Mul, norm(graph.transient(graph.inputs[0])?, suffix)?, weight)?;
    if let Some(&addend) = graph.inputs.get(2) {
        node = graph.binary(Binary::Add, node, graph.transient(addend)?)?;
    }
    Ok(vec![graph.unary(Unary::Cont, node)?])
}
