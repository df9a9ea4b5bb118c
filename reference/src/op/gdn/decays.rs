//! Whether an answer's errors are those of slightly wrong decays.
//!
//! A decay is one number for a head and a token, and the token's outputs are `d` numbers. So each decay can be read off
//! the answer. If the scan with those decays gives the answer, nothing else is wrong with it.

use conform_ops::gdn::Params;
use ndarray::{Array1, Array4, ArrayView1, s};
use rayon::prelude::*;

use crate::precision::{exp::native_error, gdn::UNEXPLAINED_SHARE};

fn squared_distance<'a>(a: impl IntoIterator<Item = &'a f64>, b: &[f64]) -> f64 {
    a.into_iter().zip(b).map(|(a, b)| (a - b).powi(2)).sum()
}

/// The squared distance of one head's outputs and final state from those of the scan whose decays fit them best.
fn residue(params: Params, [q, k, v, g, beta, state]: &[Array4<f64>; 6], got: &[f64], seq: usize, head: usize) -> f64 {
    let Params { d, heads, n, .. } = params;
    let mut state = state.slice(s![seq, head, .., ..]).to_owned();
    let mut residue = 0.0;
    for token in 0..n {
        let [q, k] = [q, k].map(|tensor| tensor.slice(s![seq, token, head % params.kv_heads, ..]));
        let q = &q / (d as f64).sqrt();
        let (v, gate, beta) =
            (v.slice(s![seq, token, head, ..]), g[[seq, token, head, 0]], beta[[seq, token, head, 0]]);
        let out = &got[((seq * n + token) * heads + head) * d..][..d];

        // The output is what is left of the decayed state, which grows with the decay, and what the token adds.
        state *= gate.exp();
        let overlap = beta * k.dot(&q);
        let left = state.dot(&q) - state.dot(&k) * overlap;
        let error: Array1<f64> = &ArrayView1::from(out) - &left - &v * overlap;
        let best = error.dot(&left) / left.dot(&left).max(f64::MIN_POSITIVE);
        state *= 1.0 + best.clamp(-native_error(gate), native_error(gate));

        for (mut row, value) in state.rows_mut().into_iter().zip(v) {
            let delta = beta * (value - row.dot(&k));
            row.scaled_add(delta, &k);
        }
        residue += squared_distance(&state.dot(&q), out);
    }
    residue + squared_distance(&state, &got[params.state_start() + (seq * heads + head) * d * d..])
}

/// For a scan with one gate for each head. `want` has the right values.
pub(super) fn explain(params: Params, inputs: &[Array4<f64>; 6], got: &[f64], want: &[f64]) -> bool {
    let Params { d, heads, seqs, .. } = params;
    let error = squared_distance(got, &want[..params.state_start() + d * d * heads * seqs]);
    let residues: Vec<f64> =
        (0..seqs * heads).into_par_iter().map(|at| residue(params, inputs, got, at / heads, at % heads)).collect();
    residues.iter().sum::<f64>() <= UNEXPLAINED_SHARE * error
}
