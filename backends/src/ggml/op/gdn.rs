//! `ggml_gated_delta_net`, whose state changed shape when the number of snapshots became an argument.

use conform_ops::{DType, Problem, gdn::Params};

use super::{Graph, Refusal, Tensor};

/// Builds that lack the last argument ignore it, in every C calling convention.
fn scan(graph: &Graph, [q, k, v, g, beta, state]: [Tensor; 6], snapshots: i64) -> Result<Tensor, Refusal> {
    // SAFETY: this is the constructor's signature, as above.
    unsafe { graph.node("ggml_gated_delta_net", (q, k, v, g, beta, state, snapshots)) }
}

/// Tensors of one element have the right shape in every form, so this aborts in none.
fn takes_snapshot_count(graph: &Graph) -> Result<bool, Refusal> {
    let one = graph.tensor(DType::F32, [1; 4])?;
    Ok(graph.shape(scan(graph, [one; 6], 2)?)[1] == 3)
}

/// In the op's first week its head map and its state's layout changed under the same signature and version.
fn is_ambiguous(graph: &Graph) -> bool {
    let version = graph.build.version().unwrap_or_default();
    let numbers: Vec<u32> = version.split(['.', '-']).map_while(|part| part.parse().ok()).collect();
    numbers[..] < [0, 9, 8][..]
}

pub(super) fn build(graph: &Graph, problem: &Problem) -> Result<Vec<Tensor>, Refusal> {
    let Params { d, heads, seqs, .. } = Params::of(&problem.case);
    let mut inputs: [Tensor; 6] = std::array::from_fn(|index| graph.inputs[index]);
    if !takes_snapshot_count(graph)? {
        if is_ambiguous(graph) {
            return Err(Refusal::Skipped(
                "unknown ABI: ggml_gated_delta_net had three meanings before 0.9.8".to_owned(),
            ));
        }
        inputs[5] = graph.reshape(inputs[5], [d * d * heads, 1, seqs, 1])?;
    }
    Ok(vec![scan(graph, inputs, 1)?])
}
