//! `ggml_rms_norm`, and the product and sum that backends fuse with it.

use conform_ops::{Problem, rms_norm::epsilon};

use super::{Binary, Graph, Outputs, Unary};

pub(super) fn build(graph: &mut Graph, problem: &Problem) -> Outputs {
    // SAFETY: this is the constructor's signature.
    let norm = |x| unsafe { graph.node("ggml_rms_norm", (x, epsilon(&problem.case))) };
    let Some(&weight) = graph.inputs.get(1) else { return Ok(vec![norm(graph.inputs[0])?]) };
    let mut node = graph.binary(Binary::Mul, norm(graph.transient(graph.inputs[0])?)?, weight)?;
    if let Some(&addend) = graph.inputs.get(2) {
        node = graph.binary(Binary::Add, node, graph.transient(addend)?)?;
    }
    Ok(vec![graph.unary(Unary::Cont, node)?])
}
