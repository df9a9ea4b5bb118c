//! The recurrent Gated DeltaNet scan: one task for each head of each sequence.

use conform_ops::{Case, gdn::Params};
use rayon::prelude::*;

use super::{Kernels, Tensor, simd::DeltaToken};

pub(super) fn run(kernels: &Kernels, case: &Case, inputs: &[Tensor], out: &mut [f32]) {
    let params = Params::of(case);
    let Params { d, heads, kv_heads, n, .. } = params;
    let [q, k, v, g, beta, initial] = std::array::from_fn(|index| inputs[index]);
    let (out, states) = out.split_at_mut(params.state_start());
    let scale = 1.0 / (d as f32).sqrt();
    let scan = |(task, state): (usize, &mut [f32])| {
        let (seq, head) = (task / heads, task % heads);
        for (j, row) in state.chunks_mut(d).enumerate() {
            row.copy_from_slice(initial.floats([j, head, seq]));
        }
        let (mut outputs, mut decay) = (vec![0.0; n * d], vec![0.0; d]);
        for (token, outputs) in outputs.chunks_mut(d).enumerate() {
            let (own, shared) = ([head, token, seq], [head % kv_heads, token, seq]);
            match g.floats(own) {
                [gate] => decay.fill(gate.exp()),
                gates => decay.iter_mut().zip(gates).for_each(|(decay, gate)| *decay = gate.exp()),
            }
            let (q, k, v, beta) = (q.floats(shared), k.floats(shared), v.floats(own), beta.floats(own)[0]);
            kernels.delta_rule(&DeltaToken { decay: &decay, q, k, v, beta, scale }, state, outputs);
        }
        outputs
    };
    let by_head: Vec<Vec<f32>> = states.par_chunks_mut(d * d).enumerate().map(scan).collect();
    for (row, out) in out.chunks_mut(d).enumerate() {
        let (head, token, seq) = (row % heads, row / heads % n, row / heads / n);
        out.copy_from_slice(&by_head[seq * heads + head][token * d..][..d]);
    }
}
