//! The Gated DeltaNet recurrence, token by token, with a running bound on what f32 may lose.

use conform_ops::{Problem, gdn::Params};
use ndarray::{Array1, Array2, ArrayView1, ArrayView4, s};
use rayon::prelude::*;

use super::Oracle;
use crate::{
    Judgement, decode,
    judge::{self, Expected, Pooling},
    precision::{
        Allowance,
        gdn::{CHUNK, RowError, Step},
    },
};

pub(super) struct Scan {
    out: Expected,
    /// One for each value.
    out_bounds: Vec<f64>,
    state: Expected,
    /// One for each row.
    state_bounds: Vec<f64>,
}

/// One head of one sequence, after its last token.
struct Head {
    /// `[token, channel]`, as are the bounds.
    out: Array2<f64>,
    out_bounds: Array2<f64>,
    state: Array2<f64>,
    errors: Vec<RowError>,
}

fn norm(vector: ArrayView1<f64>) -> f64 {
    vector.dot(&vector).sqrt()
}

/// The inputs are indexed `[sequence, token, head, channel]`, and the state `[sequence, head, row, channel]`.
fn scan_head(params: Params, [q, k, v, g, beta, state]: &[ArrayView4<f64>; 6], seq: usize, head: usize) -> Head {
    let Params { d, n, .. } = params;
    let mut state = state.slice(s![seq, head, .., ..]).to_owned();
    let (mut out, mut out_bounds) = (Array2::zeros((n, d)), Array2::zeros((n, d)));
    let mut errors = vec![RowError::default(); d];
    let mut gates = Vec::with_capacity(n);
    for token in 0..n {
        let [q, k] = [q, k].map(|tensor| tensor.slice(s![seq, token, head % params.kv_heads, ..]));
        let g = g.slice(s![seq, token, head, ..]);
        let decay = Array1::from_shape_fn(d, |channel| g[channel % params.gates].exp());
        gates.push(g.fold(0.0, |largest, gate| gate.abs().max(largest)));
        let step = Step {
            d,
            decay: decay.fold(0.0, |largest, decay| decay.max(largest)),
            gate: gates[token],
            chunk_gate: gates.iter().rev().take(CHUNK).sum(),
            beta: beta[[seq, token, head, 0]],
            key_norm: norm(k),
            query_norm: norm(q),
        };
        for (j, mut row) in state.rows_mut().into_iter().enumerate() {
            let value = v[[seq, token, head, j]];
            row *= &decay;
            errors[j].advance(&step, norm(row.view()), value);
            let delta = step.beta * (value - row.dot(&k));
            row.scaled_add(delta, &k);
            out[[token, j]] = row.dot(&q) / (d as f64).sqrt();
            out_bounds[[token, j]] = errors[j].output(&step, norm(row.view()), out[[token, j]]);
        }
    }
    Head { out, out_bounds, state, errors }
}

impl Scan {
    pub fn of(problem: &Problem) -> Scan {
        let params = Params::of(&problem.case);
        let Params { d, heads, n, seqs, .. } = params;
        let tensors: Vec<_> = problem.inputs.iter().map(|input| decode::array(input, 0)).collect();
        let inputs = std::array::from_fn(|index| tensors[index].view());
        let scanned: Vec<Head> =
            (0..seqs * heads).into_par_iter().map(|at| scan_head(params, &inputs, at / heads, at % heads)).collect();
        let by_token = |part: fn(&Head) -> &Array2<f64>| -> Vec<f64> {
            let tokens = scanned.chunks(heads).flat_map(|sequence| (0..n).map(move |token| (sequence, token)));
            tokens
                .flat_map(|(heads, token)| heads.iter().flat_map(move |head| part(head).row(token)))
                .copied()
                .collect()
        };
        Scan {
            out: Expected {
                name: "out",
                shape: [d, heads, n, seqs],
                axes: ["channel", "head", "token", "sequence"],
                values: by_token(|head| &head.out),
                pooling: Pooling::None,
            },
            out_bounds: by_token(|head| &head.out_bounds),
            state: Expected {
                name: "state",
                shape: [d, d, heads, seqs],
                axes: ["key channel", "value channel", "head", "sequence"],
                values: scanned.iter().flat_map(|head| &head.state).copied().collect(),
                pooling: Pooling::RowNorm,
            },
            state_bounds: scanned.iter().flat_map(|head| &head.errors).map(RowError::norm).collect(),
        }
    }
}

impl Oracle for Scan {
    fn values(&self) -> Vec<Vec<f64>> {
        vec![[&self.out.values[..], &self.state.values].concat()]
    }

    fn judge(&self, got: &[Vec<f64>]) -> Judgement {
        let (out, state) = got[0].split_at(self.out.values.len());
        let d = self.state.shape[0];
        Judgement::worst_of([
            judge::in_f32(&self.out, out, |index| Allowance::bound(self.out_bounds[index])),
            judge::in_f32(&self.state, state, |index| Allowance::bound(self.state_bounds[index / d])),
        ])
    }
}
