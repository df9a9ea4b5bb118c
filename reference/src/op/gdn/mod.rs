//! The Gated DeltaNet recurrence, token by token, with a running bound on what f32 may lose.

mod decays;

use conform_ops::{Problem, gdn::Params};
use ndarray::{Array1, Array4, ArrayView1, s};

use super::{
    Oracle,
    scan::{self, Head, Sizes},
};
use crate::{
    Cause, Class, Judgement, Ruling, decode,
    judge::{Leeway, Limits},
    precision::{
        exact,
        gdn::{CHUNK, RowError, Step},
    },
};

fn norm(vector: ArrayView1<f64>) -> f64 {
    vector.dot(&vector).sqrt()
}

/// The inputs are indexed `[sequence, token, head, channel]`, and the state `[sequence, head, row, channel]`.
fn scan_head(params: Params, [q, k, v, g, beta, state]: &[Array4<f64>; 6], seq: usize, head: usize) -> Head {
    let Params { d, n, snapshots, .. } = params;
    let mut state = state.slice(s![seq, head, .., ..]).to_owned();
    let mut scanned = Head { out: Vec::with_capacity(n * d), states: Vec::new() };
    let mut errors = vec![RowError::default(); d];
    let mut gates = Vec::with_capacity(n);
    for token in 0..n {
        let [q, k] = [q, k].map(|tensor| tensor.slice(s![seq, token, head % params.kv_heads, ..]));
        let g = g.slice(s![seq, token, head, ..]).mapv(|gate| (gate, gate.exp()));
        let decay = Array1::from_shape_fn(d, |channel| g[channel % params.gates].1);
        gates.push(g.fold(0.0, |largest, (gate, _)| gate.abs().max(largest)));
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
            let out = row.dot(&q) / (d as f64).sqrt();
            let in_f32 = errors[j].output(&step, norm(row.view()), out);
            scanned.out.push((exact(out).widened(in_f32), errors[j].native_output(&step)));
        }
        if token + snapshots >= n {
            let bounded = |j: usize, value: f64| (exact(value).widened(errors[j].norm()), errors[j].native_norm());
            scanned.states.push(state.indexed_iter().map(|((j, _), &value)| bounded(j, value)).collect());
        }
    }
    scanned
}

/// The limits of the output, and of each snapshot.
pub(crate) fn limits(params: Params, inputs: &[Array4<f64>; 6]) -> Vec<Limits> {
    let Params { d, heads, n, seqs, snapshots, .. } = params;
    let sizes = Sizes { d, channels: d, heads, n, seqs, snapshots };
    let mut parts = scan::run(sizes, true, |seq, head| scan_head(params, inputs, seq, head));
    let states = parts.split_off(1);
    parts.extend(states.into_iter().map(|state| state.on_row_norms()));
    parts
}

pub(super) fn oracle(problem: &Problem) -> impl Oracle + use<> {
    let params = Params::of(&problem.case);
    let inputs = std::array::from_fn(|slot| decode::array(&problem.inputs[slot], 0));
    Scan { params, parts: limits(params, &inputs), inputs }
}

struct Scan {
    params: Params,
    inputs: [Array4<f64>; 6],
    parts: Vec<Limits>,
}

impl Oracle for Scan {
    fn leeways(&self) -> Vec<Vec<Leeway>> {
        self.parts.leeways()
    }

    fn values(&self) -> Vec<Vec<f64>> {
        self.parts.values()
    }

    /// A native `exp` can add up over the tokens to more than a state in f16 loses. So an answer that needs its allowance
    /// must also have its form. With a gate for each channel there are too many unknowns to tell.
    fn judge(&self, got: &[Vec<f64>], loosest: Class) -> Judgement {
        let judgement = self.parts.judge(got, loosest);
        let needs_form = judgement.class == Some(Class::F16Operands) && self.params.gates == 1;
        if !needs_form || decays::explain(self.params, &self.inputs, &got[0], &self.values()[0]) {
            return judgement;
        }
        Judgement { ruling: Ruling::Fail(Cause::Unknown), class: None, ..self.parts.judge(got, Class::F32) }
    }
}
