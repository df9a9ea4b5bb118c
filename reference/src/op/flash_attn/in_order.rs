//! What an f16 sum loses on a model's own values.
//!
//! The error model takes roundings for chance, but for the part of a result that has one sign. Real values are alike over
//! long runs of keys, as in a silence, so a sum swells and shrinks again and its roundings lean one way meanwhile. Nothing
//! short of adding a row up in order tells by how much. A kernel that divides the keys among its threads loses less.

use std::collections::HashMap;

use conform_ops::Problem;
use rayon::prelude::*;

use super::{super::soft_max::slope, Attention, Tensors};
use crate::{
    decode::{self, GROUP},
    judge::Model,
    precision::{Allowance, Shortcuts, flash_attn::ladder},
};

/// To the 11 significant bits of f16, whatever its size.
fn rounded(value: f64) -> f64 {
    const DROPPED: u32 = 53 - 11;
    let bits = value.to_bits();
    let half = (1 << (DROPPED - 1)) - 1 + (bits >> DROPPED & 1);
    f64::from_bits((bits + half) >> DROPPED << DROPPED)
}

fn read(input: &conform_ops::Input, row: usize, values: &mut [f64]) {
    decode::row(input, 0, row, values, &mut vec![0.0; values.len().div_ceil(GROUP)]);
}

/// For each channel of a row of the output, how far the sum in f16 ends from the exact one.
fn losses(tensors: &Tensors, row: usize, divisor: f64) -> Vec<f64> {
    let ([d, n, heads, _], [d_v, kv, kv_heads, _]) = (tensors.q.layout.shape, tensors.v.layout.shape);
    let (head, token, seq) = (row % heads, row / heads % n, row / heads / n);
    let [mut query, mut key, mut value, mut mask] = [d, d, d_v, kv].map(|len| vec![0.0; len]);
    read(tensors.q, (seq * heads + head) * n + token, &mut query);
    tensors.mask.into_iter().for_each(|input| read(input, seq * n + token, &mut mask));
    let (scale, cap) = (f64::from(tensors.params.scale), f64::from(tensors.params.softcap));
    let slope = slope(tensors.params.max_bias, heads, head).value;

    let (mut sums, mut top) = (vec![[0.0; 2]; d_v], f64::NEG_INFINITY);
    let keys = (seq * kv_heads + head / (heads / kv_heads)) * kv..;
    for (at, added) in keys.zip(mask).filter(|(_, added)| added.is_finite()) {
        read(tensors.k, at, &mut key);
        read(tensors.v, at, &mut value);
        let dot = scale * query.iter().zip(&key).map(|(a, b)| a * b).sum::<f64>();
        let logit = slope * added + if cap == 0.0 { dot } else { cap * (dot / cap).tanh() };
        let (fading, weight) = ((top - logit).min(0.0).exp(), (logit - top).min(0.0).exp());
        top = top.max(logit);
        for ([exact, coarse], value) in sums.iter_mut().zip(&value) {
            *exact = *exact * fading + weight * value;
            *coarse = rounded(rounded(*coarse * fading) + weight * value);
        }
    }
    sums.into_iter().map(|[exact, coarse]| (coarse - exact).abs() / divisor).collect()
}

/// The error model, with those losses for the rows that need them.
pub(super) struct InOrder<'a> {
    attention: &'a Attention,
    rows: HashMap<usize, Vec<f64>>,
}

impl<'a> InOrder<'a> {
    /// `None` if that does not explain even the worst value, which spares adding up the other rows.
    pub fn new(attention: &'a Attention, problem: &Problem, got: &[f64]) -> Option<InOrder<'a>> {
        let (tensors, len) = (Tensors::of(problem, 0), attention.expected.shape[0]);
        let widest = ladder(attention.keys).last()?.1;
        let share =
            |allowance: Allowance, at: usize| (got[at] - attention.expected.values[at]).abs() / allowance.limit();
        let shares: Vec<f64> = (0..got.len()).map(|at| share(attention.site(at).allowance(widest), at)).collect();
        let add_up = |row: usize| (row, losses(&tensors, row, attention.queries[row].divisor));

        let worst = (0..got.len()).max_by(|&a, &b| shares[a].total_cmp(&shares[b]))?;
        let mut model = InOrder { attention, rows: HashMap::from([add_up(worst / len)]) };
        let is_explained = share(model.allowances(widest)(worst), worst) <= 1.0;
        // A row is also judged as a whole, and may fail though each of its values is within its limit.
        let is_strained = |row: &usize| shares[row * len..][..len].iter().any(|share| *share > 0.25);
        is_explained.then(|| {
            model.rows = (0..got.len() / len).into_par_iter().filter(is_strained).map(add_up).collect();
            model
        })
    }
}

impl Model for InOrder<'_> {
    /// As for a sum in f32, twice the loss of one order covers that of another.
    fn allowances(&self, shortcuts: Shortcuts) -> impl Fn(usize) -> Allowance {
        let len = self.attention.expected.shape[0];
        move |position| {
            let allowance = self.attention.site(position).allowance(shortcuts);
            let losses = self.rows.get(&(position / len)).filter(|_| shortcuts.f16_accumulator);
            Allowance { bias: allowance.bias + losses.map_or(0.0, |losses| 2.0 * losses[position % len]), ..allowance }
        }
    }

    fn scale(&self, position: usize) -> f64 {
        self.attention.scale(position)
    }

    fn may_underflow(&self, shortcuts: Shortcuts, position: usize) -> bool {
        self.attention.may_underflow(shortcuts, position)
    }
}
