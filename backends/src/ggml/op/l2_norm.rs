//! `ggml_l2_norm`.

use conform_ops::{Problem, l2_norm::epsilon};

use super::{Context, Outputs};

pub(super) fn build(graph: &mut Context, problem: &Problem) -> Outputs {
    // SAFETY: this is the constructor's signature.
    let norm = |x, suffix: &str| unsafe { graph.node(&format!("ggml_l2_norm{suffix}"), (x, epsilon(&problem.case))) };
    Ok(vec![graph.on_first(problem, norm)?])
}
