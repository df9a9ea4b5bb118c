//! `ggml_soft_max_ext`.

use conform_ops::{Problem, soft_max::Params};

use super::{Context, Outputs, check_mask};

pub(super) fn build(graph: &mut Context, problem: &Problem) -> Outputs {
    let (Params { scale, max_bias, .. }, mask) = (Params::of(&problem.case), graph.optional(problem, "mask"));
    check_mask(graph, mask)?;
    let build = |x, suffix: &str| {
        // SAFETY: this is the constructors' signature.
        let node = unsafe { graph.node(&format!("ggml_soft_max_ext{suffix}"), (x, mask, scale, max_bias))? };
        graph.add_sinks(node, "ggml_soft_max_add_sinks", graph.optional(problem, "sinks")).map(|()| node)
    };
    Ok(vec![graph.on_first(problem, build)?])
}
