//! Routing, node for node as llama.cpp builds it, since backends match that pattern to fuse it.

use conform_ops::{
    Problem,
    moe_route::{Gating, MIN_SUM, Params},
};

use super::{Binary, Context, Mapping, Outputs, Refusal, Tensor, Unary};

/// Gives the ids, a view `[used, n]` of a sort of all experts, and the weights `[1, used, n]`.
pub(super) fn route(graph: &Context, problem: &Problem, logits: Tensor) -> Result<(Tensor, Tensor), Refusal> {
    let (Params { used, gating, normalize, scale, .. }, [experts, n, ..]) =
        (Params::of(&problem.case), graph.shape(logits));
    let scores = match gating {
        Gating::Softmax => graph.unary(Unary::SoftMax, logits)?,
        Gating::Sigmoid => graph.unary(Unary::Sigmoid, logits)?,
        Gating::LateSoftmax => logits,
        Gating::SqrtSoftplus => graph.unary(Unary::Sqrt, graph.unary(Unary::Softplus, logits)?)?,
    };
    let bias = graph.optional(problem, "bias");
    let ranked = if bias.is_null() { scores } else { graph.binary(Binary::Add, scores, bias)? };
    // The sorted view took a new name on the day that `ggml_top_k` became an op of its own.
    let top = if graph.has("ggml_argsort_top_k") { "ggml_argsort_top_k" } else { "ggml_top_k" };
    // SAFETY: this is the signature of both.
    let ids = unsafe { graph.node(top, (ranked, used as i32))? };
    let mut weights = graph.binary(Binary::GetRows, graph.reshape(scores, [1, experts, n, 1])?, ids)?;
    if gating == Gating::LateSoftmax {
        let rows = graph.unary(Unary::SoftMax, graph.reshape(weights, [used, n, 1, 1])?)?;
        weights = graph.reshape(rows, [1, used, n, 1])?;
    }
    if normalize {
        let rows = graph.reshape(weights, [used, n, 1, 1])?;
        // SAFETY: this is the constructor's signature.
        let sums = unsafe { graph.node("ggml_clamp", (graph.unary(Unary::SumRows, rows)?, MIN_SUM, f32::INFINITY))? };
        weights = graph.reshape(graph.binary(Binary::Div, rows, sums)?, [1, used, n, 1])?;
    }
    if scale != 1.0 {
        // SAFETY: this is the constructor's signature.
        weights = unsafe { graph.node("ggml_scale", (weights, scale))? };
    }
    Ok((ids, graph.schedule(weights)))
}

pub(super) fn build(graph: &mut Context, problem: &Problem) -> Outputs {
    let (ids, weights) = route(graph, problem, graph.transient(graph.inputs[0])?)?;
    // The slot holds the whole sort, of which a fused kernel writes only the start of each row.
    let ([used, n, ..], [row, ..]) = (graph.shape(ids), graph.strides(ids));
    graph
        .mappings
        .insert(graph.inputs.len(), Mapping::new(4 * used, (0..n).map(|token| (4 * used * token, row * token))));
    Ok(vec![ids, graph.unary(Unary::Cont, weights)?])
}
