//! `ggml_l2_norm`.

use conform_ops::{Problem, l2_norm::epsilon};

use super::{Graph, Outputs};

pub(super) fn build(graph: &mut Graph, problem: &Problem) -> Outputs {
    // SAFETY: this is the constructor's signature.
    Ok(vec![unsafe { graph.node("ggml_l2_norm", (graph.inputs[0], epsilon(&problem.case)))? }])
}
