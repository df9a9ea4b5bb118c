//! `ggml_ssm_scan`. It began with Mamba-1 alone, and gained first `ids` and Mamba-2, then the number of snapshots.

use conform_ops::{
    DType, Problem,
    ssm_scan::{Params, parts},
};

use super::{Context, Mapping, Outputs, Refusal, Tensor, lacks, scan};

/// Builds that lack the last arguments ignore them, in every C calling convention.
fn node(graph: &Context, [state, x, dt, a, b, c, ids]: [Tensor; 7], snapshots: usize) -> Result<Tensor, Refusal> {
    // SAFETY: this is the constructor's signature, as above.
    unsafe { graph.node("ggml_ssm_scan", (state, x, dt, a, b, c, ids, snapshots as i64)) }
}

/// Gives an input the slots that `ids` picks, in the order of the sequences.
fn gather_states(graph: &mut Context, problem: &Problem, shape: [usize; 4]) -> Result<Tensor, Refusal> {
    let bytes = problem.inputs[0].layout.strides[3];
    let ids = problem.inputs[6].dense(0);
    let ids = ids.as_chunks().0.iter().map(|id| u32::from_le_bytes(*id) as usize);
    graph.remap(0, DType::F32, shape, Mapping::new(bytes, ids.enumerate().map(|(seq, id)| (id * bytes, seq * bytes))))
}

/// The first form has no dimension for channels or groups, and starts each sequence from its own state.
fn first_form(graph: &mut Context, problem: &Problem, params: Params) -> Outputs {
    let Params { is_mamba2, d, channels, heads, groups, n, seqs, .. } = params;
    if is_mamba2 || channels > 1 || groups > 1 {
        return lacks("Mamba-2");
    } else if !problem.inputs[1].layout.is_contiguous() || parts(&problem.case).len() > 1 {
        return lacks("state slots, and takes no views");
    }
    let state = gather_states(graph, problem, [d, heads, seqs, 1])?;
    let [x, b, c] =
        [(1, heads), (4, d), (5, d)].map(|(slot, len)| graph.reshape(graph.inputs[slot], [len, n, seqs, 1]));
    Ok(vec![node(graph, [state, x?, graph.inputs[2], graph.inputs[3], b?, c?, graph.inputs[6]], 1)?])
}

pub(super) fn build(graph: &mut Context, problem: &Problem) -> Outputs {
    let (params, parts) = (Params::of(&problem.case), parts(&problem.case));
    let Params { d, channels, heads, seqs, snapshots, .. } = params;
    // Tensors of one element have the right shape in every form, so this aborts in none.
    let (one, id) = (graph.tensor(DType::F32, [1; 4])?, graph.tensor(DType::I32, [1; 4])?);
    let probe = node(graph, [one, one, one, one, one, one, id], 2)?;
    if !graph.reads(probe, id) {
        graph.arities.insert("ggml_ssm_scan", 6);
        return first_form(graph, problem, params);
    } else if graph.shape(probe)[0] != 3 {
        graph.arities.insert("ggml_ssm_scan", 7);
        if snapshots > 1 {
            return lacks("snapshots");
        }
    }
    if parts.len() == 1 {
        return Ok(vec![node(graph, std::array::from_fn(|slot| graph.inputs[slot]), snapshots)?]);
    }
    // Later parts find each sequence's state in the slot of its own number, so the first is made to as well.
    let initial = gather_states(graph, problem, [d, channels, heads, seqs])?;
    let in_order = (0..seqs as u32).flat_map(u32::to_le_bytes).collect();
    let ids = graph.remap(6, DType::I32, [seqs, 1, 1, 1], Mapping::constant(in_order))?;
    let graph = &*graph;
    scan::in_parts(graph, problem, [channels * heads, seqs, d * channels * heads * seqs], &parts, |part, carried| {
        let state = graph.reshape(carried.unwrap_or(initial), [d, channels, heads, seqs])?;
        let [x, dt, b, c] =
            [(1, 2), (2, 1), (4, 2), (5, 2)].map(|(slot, axis)| scan::tokens(graph, graph.inputs[slot], axis, part));
        node(graph, [state, x?, dt?, graph.inputs[3], b?, c?, ids], 1)
    })
}
