//! Mamba's selective scan, token by token. Each value of the state evolves on its own, and so does its bound.

use conform_ops::{Problem, ssm_scan::Params, vectorized};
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

/// A channel's state. Its parts lie apart so that a step is vectorized.
struct Row {
    values: Vec<f64>,
    errors: Vec<f64>,
    /// The sums of the squares of the terms that each value is made of.
    squares: Vec<f64>,
}

impl Row {
    fn new(values: Vec<f64>) -> Row {
        Row { errors: vec![0.0; values.len()], squares: values.iter().map(|value| value * value).collect(), values }
    }

    fn bounded(&self) -> impl Iterator<Item = Bounded> {
        self.values.iter().zip(&self.errors).map(|(&value, &error)| Bounded { value, error })
    }

    /// Takes a token in, and leaves the products of the new state with `c` in `terms`.
    fn step(&mut self, input: Bounded, decays: &[Bounded], [b, c]: [&[f64]; 2], terms: &mut [Bounded]) {
        vectorized(
            #[inline(always)]
            |_| {
                let state = self.values.iter_mut().zip(&mut self.errors).zip(&mut self.squares);
                for ((((value, error), squares), (&decay, term)), (&b, &c)) in
                    state.zip(decays.iter().zip(terms)).zip(b.iter().zip(c))
                {
                    let added = input * exact(b);
                    let next = Bounded { value: *value, error: *error } * decay + added;
                    (*value, *error) = (next.value, next.error);
                    *squares = *squares * decay.value.powi(2) + added.value.powi(2);
                    *term = next * exact(c);
                }
            },
        );
    }
}

/// The inputs are indexed from their last dimension to their first.
fn scan_head(params: Params, [state, x, dt, a, b, c, ids]: &[Array4<f64>; 7], seq: usize, head: usize) -> Head {
    let Params { d, channels, n, snapshots, .. } = params;
    let (rates, group) = (a.slice(s![0, 0, head, ..]), head / (params.heads / params.groups));
    let initial = state.slice(s![ids[[0, 0, 0, seq]] as usize, head, .., ..]);
    let mut state: Vec<Row> = initial.rows().into_iter().map(|row| Row::new(row.to_vec())).collect();
    let mut terms = vec![Bounded::default(); d];
    let mut scanned = Head { out: Vec::with_capacity(n * channels), states: Vec::new() };
    let (mut steps, mut largest) = (Vec::with_capacity(n), 0.0f64);
    for token in 0..n {
        let step = exact(dt[[0, seq, token, head]]).softplus();
        steps.push(step.value);
        let chunk_steps: f64 = steps.iter().rev().take(CHUNK).sum();
        let decay = |&rate: &f64| (step * exact(rate)).widened(exponent_error(chunk_steps * rate.abs())).exp();
        let decays: Vec<Bounded> = rates.iter().map(decay).collect::<Vec<_>>().repeat(d / rates.len());
        let [b, c] = [b, c].map(|tensor| tensor.slice(s![seq, token, group, ..]).to_vec());
        for (channel, row) in state.iter_mut().enumerate() {
            let input = exact(x[[seq, token, head, channel]]) * step;
            largest = largest.max(input.value.abs());
            row.step(input, &decays, [&b, &c], &mut terms);
            let mut energy = 0.0;
            let out = Bounded::sum(terms.iter().zip(row.squares.iter().zip(&c)).map(|(term, (squares, c))| {
                energy += squares * c * c;
                *term
            }));
            scanned.out.push((out, f16_error(out.value, energy, largest)));
        }
        if token + snapshots >= n {
            let values = state.iter().flat_map(|row| row.bounded().zip(&row.squares));
            scanned
                .states
                .push(values.map(|(value, &energy)| (value, f16_error(value.value, energy, largest))).collect());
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
