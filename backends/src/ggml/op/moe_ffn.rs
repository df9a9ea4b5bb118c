//! A whole expert layer, node for node as llama.cpp builds it.

use conform_ops::Problem;

use super::{Binary, Context, Outputs, Unary, moe_route::route, mul_mat_id::product};

pub(super) fn build(graph: &mut Context, problem: &Problem) -> Outputs {
    let [gate, up, down, x, logits] = std::array::from_fn(|slot| graph.inputs[slot]);
    let [k, n, ..] = graph.shape(x);
    let x = graph.reshape(graph.transient(x)?, [k, 1, n, 1])?;
    let (ids, weights) = route(graph, problem, graph.transient(logits)?)?;
    let (up, gate) = (product(graph, up, x, ids)?, product(graph, gate, x, ids)?);
    let hidden = match graph.has("ggml_swiglu_split") {
        true => graph.binary(Binary::Swiglu, gate, up)?,
        false => graph.binary(Binary::Mul, graph.unary(Unary::Silu, gate)?, up)?,
    };
    let experts = graph.schedule(graph.binary(Binary::Mul, product(graph, down, hidden, ids)?, weights)?);
    // All the views come first, so that the additions are adjacent.
    let [place, token, all] = graph.strides(experts);
    let part = |index| Ok(graph.schedule(graph.view(experts, [k, n, 1, 1], [token, all, all], index * place)?));
    let parts: Vec<_> = (0..graph.shape(ids)[0]).map(part).collect::<Outputs>()?;
    let sum = parts[1..].iter().try_fold(parts[0], |sum, &part| graph.binary(Binary::Add, sum, part))?;
    Ok(vec![graph.unary(Unary::Cont, sum)?])
}
