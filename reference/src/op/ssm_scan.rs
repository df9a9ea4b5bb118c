//! Mamba's selective scan, token by token. Each value of the state evolves on its own, and so does its bound.

use conform_ops::{Problem, ssm_scan::Params};
use ndarray::{Array4, s};

use super::{
    Oracle,
    scan::{self, Head, Sizes},
};
use crate::{
    decode,
    precision::{
        Bounded, exact,
        ssm_scan::{CHUNK, F16_PAST_TOKENS, exponent_error, f16_error},
    },
};

/// The inputs are indexed from their last dimension to their first.
fn scan_head(params: Params, [state, x, dt, a, b, c, ids]: &[Array4<f64>; 7], seq: usize, head: usize) -> Head {
    let Params { d, channels, n, snapshots, .. } = params;
    let (rates, group) = (a.slice(s![0, 0, head, ..]), head / (params.heads / params.groups));
    // Each value with the sum of the squares of the terms that it is made of.
    let initial = state.slice(s![ids[[0, 0, 0, seq]] as usize, head, .., ..]);
    let mut state: Vec<(Bounded, f64)> = initial.iter().map(|&value| (exact(value), value * value)).collect();
    let mut scanned = Head { out: Vec::with_capacity(n * channels), states: Vec::new() };
    let (mut steps, mut largest) = (Vec::with_capacity(n), 0.0f64);
    for token in 0..n {
        let step = exact(dt[[0, seq, token, head]]).softplus();
        steps.push(step.value);
        let chunk_steps: f64 = steps.iter().rev().take(CHUNK).sum();
        let decay = |&rate: &f64| (step * exact(rate)).widened(exponent_error(chunk_steps * rate.abs())).exp();
        let decays: Vec<Bounded> = rates.iter().map(decay).collect::<Vec<_>>().repeat(d / rates.len());
        let [b, c] = [b, c].map(|tensor| tensor.slice(s![seq, token, group, ..]).to_vec());
        for (channel, row) in state.chunks_mut(d).enumerate() {
            let input = exact(x[[seq, token, head, channel]]) * step;
            largest = largest.max(input.value.abs());
            let mut energy = 0.0;
            for (((value, squares), &decay), (&b, c)) in row.iter_mut().zip(&decays).zip(b.iter().zip(&c)) {
                let term = input * exact(b);
                (*value, *squares) = (*value * decay + term, *squares * decay.value.powi(2) + term.value.powi(2));
                energy += *squares * c * c;
            }
            let out = Bounded::sum(row.iter().zip(&c).map(|((value, _), &c)| *value * exact(c)));
            scanned.out.push((out, f16_error(out.value, energy, largest)));
        }
        if token + snapshots >= n {
            scanned
                .states
                .push(state.iter().map(|&(value, energy)| (value, f16_error(value.value, energy, largest))).collect());
        }
    }
    scanned
}

pub(super) fn oracle(problem: &Problem) -> impl Oracle + use<> {
    let params = Params::of(&problem.case);
    let Params { is_mamba2, d, channels, heads, n, seqs, snapshots, .. } = params;
    let inputs = std::array::from_fn(|slot| decode::array(&problem.inputs[slot], 0));
    let sizes = Sizes { d, channels, heads, n, seqs, snapshots };
    scan::run(sizes, is_mamba2 && n > F16_PAST_TOKENS, |seq, head| scan_head(params, &inputs, seq, head))
}
