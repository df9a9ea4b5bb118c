//! Attention for some queries that share a KV head. Keys and values are decoded a panel at a time.

use std::ops::Range;

use conform_ops::{Input, Problem, flash_attn::Params};
use ndarray::{Array2, ArrayView1, ArrayViewMut1, Axis, s};

use super::super::soft_max::slope;
use crate::{
    decode::{self, GROUP},
    precision::{
        F16_MIN_NORMAL, fits_bf16,
        flash_attn::{Query, rounded_share},
    },
};

const PANEL_KEYS: usize = 256;

/// The inputs in one round.
pub(super) struct Tensors<'a> {
    problem: &'a Problem,
    params: Params,
    round: usize,
    sinks: Option<Vec<f64>>,
}

impl<'a> Tensors<'a> {
    pub fn new(problem: &'a Problem, params: Params, round: usize) -> Tensors<'a> {
        Tensors { problem, params, round, sinks: decode::named(problem, "sinks", round) }
    }

    /// Some rows of an input, and their squares with those of their offsets.
    fn rows(&self, input: &Input, rows: impl ExactSizeIterator<Item = usize>) -> [Array2<f64>; 2] {
        let len = input.layout.shape[0];
        let (mut values, mut squares) = (vec![0.0; rows.len() * len], Vec::with_capacity(rows.len() * len));
        let mut offsets = vec![0.0; len.div_ceil(GROUP)];
        for (row, values) in rows.zip(values.chunks_mut(len)) {
            decode::row(input, self.round, row, values, &mut offsets);
            for (group, offset) in values.chunks(GROUP).zip(&offsets) {
                squares.extend(group.iter().map(|value| value * value + offset * offset));
            }
        }
        [values, squares].map(|all| Array2::from_shape_vec((all.len() / len, len), all).expect("whole rows"))
    }
}

pub(super) struct Block {
    pub queries: Vec<Query>,
    /// `[query, channel]`: the sums of `p v`, of `p² v` and of `p² v²`.
    sums: [Array2<f64>; 3],
}

fn largest<'a>(values: impl IntoIterator<Item = &'a f64>) -> f64 {
    values.into_iter().fold(0.0, |largest, value| value.abs().max(largest))
}

/// Turns a query's dot products into its weights, in place, and measures them.
fn weigh(
    tensors: &Tensors,
    [head, token, seq]: [usize; 3],
    mut row: ArrayViewMut1<f64>,
    energies: ArrayView1<f64>,
    key_energies: &[f64],
) -> Query {
    let ([_, n, heads, _], params) = (tensors.problem.inputs[0].layout.shape, tensors.params);
    let (scale, cap, slope) = (f64::from(params.scale), f64::from(params.softcap), slope(params.max_bias, heads, head));
    let mut mask = vec![0.0; row.len()];
    if let Some(input) = tensors.problem.input("mask") {
        decode::row(input, tensors.round, seq * n + token, &mut mask, &mut []);
    }
    let capped = |dot: f64| if cap == 0.0 { scale * dot } else { cap * (scale * dot / cap).tanh() };
    let logits: Vec<f64> = row.iter().zip(&mask).map(|(&dot, mask)| capped(dot) + slope.value * mask).collect();
    let top = logits.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let mut query = Query { slope_error: slope.error / slope.value, ..Query::default() };
    if top == f64::NEG_INFINITY {
        row.fill(0.0);
        return query;
    }
    let raw: Vec<f64> = logits.iter().map(|logit| (logit - top).exp()).collect();
    query.raw_sum = raw.iter().sum();
    let sink = tensors.sinks.as_ref().map_or(0.0, |sinks| (sinks[head] - top).exp());
    for (key, weight) in row.iter_mut().enumerate() {
        let dot = std::mem::replace(weight, raw[key] / (query.raw_sum + sink));
        if mask[key] == f64::NEG_INFINITY {
            continue;
        }
        let square = *weight * *weight;
        query.visible += 1.0;
        query.weight_energy += square;
        query.weight_fourth += square * square;
        query.logit_energy += square * scale * scale * energies[key];
        query.logit_square += square * (scale * dot).powi(2);
        query.q8_variance += square * scale * scale * key_energies[key];
        query.mask_energy += square * (slope.value * mask[key]).powi(2);
        // A kernel may start from the sink as its maximum.
        if raw[key] < F16_MIN_NORMAL * sink.max(1.0) {
            query.small_mass += *weight;
            query.small_energy += square;
        }
    }
    // A kernel may round the weights before it divides them by their sum, or after.
    query.weights_fit = raw.iter().chain(row.iter()).all(|&weight| fits_bf16(weight));
    for mean in [&mut query.logit_energy, &mut query.logit_square, &mut query.q8_variance, &mut query.mask_energy] {
        *mean /= query.weight_energy.max(f64::MIN_POSITIVE);
    }
    query
}

impl Block {
    /// `group` counts KV heads through the sequences, and each member is a head and a token.
    pub fn compute(tensors: &Tensors, group: usize, members: &[(usize, usize)]) -> Block {
        let [q, k, v] = std::array::from_fn(|slot| &tensors.problem.inputs[slot]);
        let ([_, n, heads, _], [d_v, kv, kv_heads, _]) = (q.layout.shape, v.layout.shape);
        let (seq, is_foreign) = (group / kv_heads, v.layout.dtype.is_foreign());
        let panels = || (0..kv).step_by(PANEL_KEYS).map(|first| first..kv.min(first + PANEL_KEYS));
        let cached = |input, keys: &Range<usize>| tensors.rows(input, keys.clone().map(|key| group * kv + key));

        let [q, q_squares] = tensors.rows(q, members.iter().map(|(head, token)| (seq * heads + head) * n + token));
        let [mut weights, mut energies] = [(); 2].map(|()| Array2::zeros((members.len(), kv)));
        let mut key_energies = Vec::with_capacity(kv);
        for keys in panels() {
            let [k, squares] = cached(k, &keys);
            weights.slice_mut(s![.., keys.clone()]).assign(&q.dot(&k.t()));
            energies.slice_mut(s![.., keys]).assign(&q_squares.dot(&squares.t()));
            key_energies.extend(squares.sum_axis(Axis(1)));
        }
        let mut queries = Vec::with_capacity(members.len());
        for (member, &(head, token)) in members.iter().enumerate() {
            let mut query =
                weigh(tensors, [head, token, seq], weights.row_mut(member), energies.row(member), &key_energies);
            // An 8-bit value is off by a uniform share of its step, unless all are zero or the largest.
            let (q, top) = (q.row(member), largest(q.row(member)));
            let is_kept = q.iter().all(|value| *value == 0.0 || value.abs() == top);
            query.q8_variance *= if is_kept { 0.0 } else { (top / 127.0).powi(2) / 12.0 };
            queries.push(query);
        }

        let mut sums = [(); 3].map(|()| Array2::zeros((members.len(), d_v)));
        let (mut largest_value, mut value_energy, mut values_fit) = (0.0f64, 0.0, true);
        for keys in panels() {
            let ([v, squares], weights) = (cached(v, &keys), weights.slice(s![.., keys]));
            let weight_squares = weights.mapv(|weight| weight * weight);
            sums[0] += &weights.dot(&v);
            sums[1] += &weight_squares.dot(&v);
            sums[2] += &weight_squares.dot(&squares);
            let sizes: Vec<f64> = v.rows().into_iter().map(largest).collect();
            largest_value = largest_value.max(largest(&sizes));
            // A foreign type may be decoded through any roundings.
            values_fit = values_fit && !is_foreign && v.iter().all(|&value| fits_bf16(value));
            value_energy += v.fold(0.0, |sum, value| sum + value * value);
            for (query, weights) in queries.iter_mut().zip(weights.rows()) {
                let terms = weights.iter().zip(&sizes).filter(|(weight, size)| **weight > 0.0 && **size > 0.0);
                query.terms += terms.map(|(&weight, _)| rounded_share(weight, query.weight_energy)).sum::<f64>();
            }
        }
        let value_square = value_energy / (kv * d_v) as f64;
        Block {
            queries: queries
                .into_iter()
                .map(|query| Query { largest_value, value_square, values_fit, ..query })
                .collect(),
            sums,
        }
    }

    /// An output value, with its energy and its spread.
    pub fn output(&self, member: usize, channel: usize) -> (f64, [f64; 2]) {
        let [value, mean, energy] = [0, 1, 2].map(|sum| self.sums[sum][[member, channel]]);
        let spread = energy - 2.0 * value * mean + value * value * self.queries[member].weight_energy;
        (value, [energy, spread.max(0.0)])
    }
}
