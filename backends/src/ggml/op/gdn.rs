//! `ggml_gated_delta_net`. Before the number of snapshots became an argument it was a dimension of the state, whose
//! first slot was the input, and the snapshots came oldest first.

use conform_ops::{
    DType, Problem,
    gdn::{Params, parts},
};

use super::{Context, Mapping, Outputs, Refusal, Tensor, lacks, scan};

/// Builds that lack the last argument ignore it, in every C calling convention.
fn node(graph: &Context, [q, k, v, g, beta]: [Tensor; 5], state: Tensor, snapshots: usize) -> Result<Tensor, Refusal> {
    // SAFETY: this is the constructor's signature, as above.
    unsafe { graph.node("ggml_gated_delta_net", (q, k, v, g, beta, state, snapshots as i64)) }
}

/// Tensors of one element have the right shape in every form, so this aborts in none.
fn takes_snapshot_count(graph: &Context) -> Result<bool, Refusal> {
    let one = graph.tensor(DType::F32, [1; 4])?;
    Ok(graph.shape(node(graph, [one; 5], one, 2)?)[1] == 3)
}

/// Puts the initial state into the first slot of the older form, and reads the snapshots back in reverse.
fn map_snapshots(graph: &mut Context, params: Params) -> Result<Tensor, Refusal> {
    let Params { d, heads, n, seqs, snapshots, .. } = params;
    let (row, state) = (4 * d * heads, 4 * d * d * heads);
    let source = |index: usize| match index.checked_sub(n * seqs) {
        Some(at) => n * seqs + (snapshots - 1 - at / (d * seqs)) * d * seqs + at % (d * seqs),
        None => index,
    };
    let rows = (0..(n + snapshots * d) * seqs).map(|index| (index * row, source(index) * row));
    graph.mappings.insert(graph.inputs.len(), Mapping::new(row, rows));
    let first_slots = Mapping::new(state, (0..seqs).map(|seq| (seq * state, seq * snapshots * state)));
    graph.remap(5, DType::F32, [d * d * heads, snapshots, seqs, 1], first_slots)
}

pub(super) fn build(graph: &mut Context, problem: &Problem) -> Outputs {
    let (params, parts) = (Params::of(&problem.case), parts(&problem.case));
    let Params { d, heads, seqs, snapshots, .. } = params;
    let inputs: [Tensor; 5] = std::array::from_fn(|slot| graph.inputs[slot]);
    let mut state_shape = [d, d, heads, seqs];
    if !takes_snapshot_count(graph)? {
        graph.arities.insert("ggml_gated_delta_net", 6);
        if graph.build.is_older_than([0, 9, 8]) {
            // In the op's first week its head map and its state's layout changed under one signature and version.
            return Err(Refusal::Skipped(
                "unknown ABI: ggml_gated_delta_net had three meanings before 0.9.8".to_owned(),
            ));
        }
        if snapshots > 1 && graph.build.is_older_than([0, 12, 0]) {
            return lacks("snapshots");
        } else if snapshots > 1 {
            let state = map_snapshots(graph, params)?;
            return Ok(vec![node(graph, inputs, state, snapshots)?]);
        }
        state_shape = [d * d * heads, 1, seqs, 1];
    }
    let graph = &*graph;
    let state = |carried: Option<Tensor>| graph.reshape(carried.unwrap_or(graph.inputs[5]), state_shape);
    if parts.len() == 1 {
        return Ok(vec![node(graph, inputs, state(None)?, snapshots)?]);
    }
    scan::in_parts(graph, problem, [d * heads, seqs, d * d * heads * seqs], &parts, |part, carried| {
        let [q, k, v, g, beta] = inputs.map(|tensor| scan::tokens(graph, tensor, 2, part));
        node(graph, [q?, k?, v?, g?, beta?], state(carried)?, 1)
    })
}
