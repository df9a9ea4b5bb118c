//! Attention for queries that lie side by side: they meet the keys, get their weights, and then meet the values.

use std::mem::take;

use conform_ops::vectorized;

use super::{
    super::soft_max::slope,
    Tensors,
    cache::{PANEL_KEYS, Panel},
};
use crate::{
    dense::{LANES, Lanes, exp, lanes, larger, scale_for, side_by_side, square, sums},
    precision::{
        F16_MIN_NORMAL, fits_bf16,
        flash_attn::{Query, creep, reach_of_logits, rounded_share},
    },
};

/// Weights are kept as they are before the division, when the largest is 1.
pub(super) struct Strip<'a> {
    /// The head and the token of each query.
    members: &'a [(usize, usize)],
    q: Vec<Lanes>,
    q_squares: Vec<Lanes<f32>>,
    q_scales: Lanes,
    q_energy: Lanes,
    /// What the mask adds for each key. This and what follows leave out the panels that no query sees.
    mask: Vec<Lanes>,
    keys: Vec<Key>,
    /// For each panel, where its keys are among those, if they are.
    starts: Vec<Option<usize>>,
    /// For each key: at first the dot products, and then the weights.
    weights: Vec<Lanes>,
    /// For each key, the squared terms of the dot products, over the scales of the query and the key's panel.
    energies: Vec<Lanes<f32>>,
    queries: Lanes<Query>,
    divisors: Lanes,
    /// The sum of the squared weights.
    weight_energy: Lanes,
    terms: Lanes,
    /// For each channel, the sums of `p v`, of `p² v` and of `p² v²`.
    sums: [Vec<Lanes>; 3],
}

/// Facts about one key.
struct Key {
    energy: f64,
    panel_scale: f64,
}

/// The rows of the mask that some queries have, less the panels that hide every key from all; and where each other one starts.
fn visible_mask(tensors: &Tensors, seq: usize, members: &[(usize, usize)]) -> (Vec<Lanes>, Vec<Option<usize>>) {
    let (n, kv) = (tensors.q.layout.shape[1], tensors.v.layout.shape[1]);
    let rows: Vec<_> = members.iter().map(|(_, token)| (tensors.round, seq * n + token)).collect();
    let mut mask = tensors.mask.map_or_else(|| vec![[0.0; LANES]; kv], |mask| side_by_side(mask, &rows));
    let (mut starts, mut kept) = (Vec::new(), 0);
    for first in (0..kv).step_by(PANEL_KEYS) {
        let panel = first..kv.min(first + PANEL_KEYS);
        let is_hidden = |key: &Lanes| key[..members.len()].iter().all(|added| *added == f64::NEG_INFINITY);
        let is_kept = !(tensors.is_finite && mask[panel.clone()].iter().all(is_hidden));
        starts.push(is_kept.then_some(kept));
        if is_kept {
            if kept < first {
                mask.copy_within(panel.clone(), kept);
            }
            kept += panel.len();
        }
    }
    mask.truncate(kept);
    (mask, starts)
}

#[inline(always)]
fn tanh(x: f64) -> f64 {
    let decay = exp(-2.0 * x.abs());
    ((1.0 - decay) / (1.0 + decay)).copysign(x)
}

impl<'a> Strip<'a> {
    pub fn new(tensors: &Tensors, seq: usize, members: &'a [(usize, usize)]) -> Strip<'a> {
        let ([_, n, heads, _], [d_v, ..]) = (tensors.q.layout.shape, tensors.v.layout.shape);
        let rows: Vec<_> =
            members.iter().map(|(head, token)| (tensors.round, (seq * heads + head) * n + token)).collect();
        let q = side_by_side(tensors.q, &rows);
        let (mut top, mut q_squares) = ([0.0; LANES], Vec::with_capacity(q.len()));
        let (mut is_kept, mut q_energy) = ([true; LANES], [0.0; LANES]);
        let q_scales = vectorized(
            #[inline(always)]
            |_| {
                for column in &q {
                    top = lanes(|lane| larger(top[lane], column[lane].abs()));
                    q_energy = lanes(|lane| q_energy[lane] + column[lane] * column[lane]);
                }
                let inverse = lanes(|lane| 1.0 / scale_for(top[lane]));
                for column in &q {
                    q_squares.push(lanes(|lane| square(column[lane] * column[lane] * inverse[lane])));
                    is_kept = lanes(|lane| is_kept[lane] & ((column[lane] == 0.0) | (column[lane].abs() == top[lane])));
                }
                lanes(|lane| scale_for(top[lane]))
            },
        );
        // An 8-bit value is off by a uniform share of its step, unless all are zero or the largest.
        let q8_variance = |lane: usize| if is_kept[lane] { 0.0 } else { (top[lane] / 127.0).powi(2) / 12.0 };
        let (mask, starts) = visible_mask(tensors, seq, members);
        Strip {
            members,
            q,
            q_squares,
            q_scales,
            q_energy,
            keys: Vec::with_capacity(mask.len()),
            weights: Vec::with_capacity(mask.len() + LANES),
            energies: Vec::with_capacity(mask.len() + LANES),
            mask,
            starts,
            queries: lanes(|lane| Query { q8_variance: q8_variance(lane), ..Query::default() }),
            divisors: [1.0; LANES],
            weight_energy: [0.0; LANES],
            terms: [0.0; LANES],
            sums: [(); 3].map(|()| sums(d_v)),
        }
    }

    /// `index` counts the panels, which come in order.
    pub fn meet_keys(&mut self, keys: &Panel, index: usize) {
        let (Some(first), count) = (self.starts[index], keys.rows.len()) else { return };
        let facts = keys.rows.iter().map(|row| Key { energy: row.energy + row.offset_energy, panel_scale: keys.scale });
        self.keys.extend(facts);
        self.weights.resize(first + count.next_multiple_of(8), [0.0; LANES]);
        self.energies.resize(self.weights.len(), [0.0; LANES]);
        keys.values.add_products(0, &self.q, &mut self.weights[first..]);
        keys.squares.add_products(0, &self.q_squares, &mut self.energies[first..]);
        self.weights.truncate(first + count);
    }

    /// Turns the dot products into weights, and measures them. `largest_key` is the most energy that any key has.
    pub fn weigh(&mut self, tensors: &Tensors, largest_key: f64) {
        let (heads, mut mask, keys) = (tensors.q.layout.shape[2], take(&mut self.mask), take(&mut self.keys));
        let (mut slopes, mut sinks) = ([1.0; LANES], [f64::NEG_INFINITY; LANES]);
        for (lane, &(head, _)) in self.members.iter().enumerate() {
            let slope = slope(tensors.params.max_bias, heads, head);
            (slopes[lane], self.queries[lane].slope_error) = (slope.value, slope.error / slope.value);
            sinks[lane] = tensors.sinks.as_ref().map_or(f64::NEG_INFINITY, |sinks| sinks[head]);
        }
        let (scale, cap) = (f64::from(tensors.params.scale), f64::from(tensors.params.softcap));
        for (query, energy) in self.queries.iter_mut().zip(self.q_energy) {
            query.logit_reach = reach_of_logits(energy, largest_key, scale);
        }
        vectorized(
            #[inline(always)]
            |_| {
                let (mut logits, mut top) = (Vec::with_capacity(keys.len()), [f64::NEG_INFINITY; LANES]);
                for (dots, mask) in self.weights.iter_mut().zip(&mut mask) {
                    *dots = lanes(|lane| scale * dots[lane]);
                    *mask = lanes(|lane| slopes[lane] * mask[lane]);
                    let mut logit = *dots;
                    if cap != 0.0 {
                        logit = lanes(
                            #[inline(always)]
                            |lane| cap * tanh(dots[lane] / cap),
                        );
                    }
                    logit = lanes(|lane| logit[lane] + mask[lane]);
                    top = lanes(|lane| larger(top[lane], logit[lane]));
                    logits.push(logit);
                }
                // A query that sees no key gets weights of 0.
                let top = lanes(|lane| if top[lane] == f64::NEG_INFINITY { 0.0 } else { top[lane] });
                for logits in &mut logits {
                    *logits = lanes(
                        #[inline(always)]
                        |lane| exp(logits[lane] - top[lane]),
                    );
                }
                let dots = std::mem::replace(&mut self.weights, logits);
                self.measure(&dots, &mask, &keys, scale, lanes(|lane| (sinks[lane] - top[lane]).exp()));
            },
        );
    }

    #[inline(always)]
    fn measure(&mut self, dots: &[Lanes], mask: &[Lanes], keys: &[Key], scale: f64, sinks: Lanes) {
        // A kernel may start from the sink as its maximum.
        let small = lanes(|lane| F16_MIN_NORMAL * sinks[lane].max(1.0));
        let ([mut sum, mut energy, mut fourth, mut small_mass, mut small_energy], mut used) =
            ([[0.0; LANES]; 5], [0; LANES]);
        for weights in &self.weights {
            for (lane, &weight) in weights.iter().enumerate() {
                let (square, if_small) = (weight * weight, if weight < small[lane] { weight } else { 0.0 });
                sum[lane] += weight;
                energy[lane] += square;
                fourth[lane] += square * square;
                small_mass[lane] += if_small;
                small_energy[lane] += if_small * if_small;
                used[lane] |= weight.to_bits();
            }
        }
        let [mut visible, mut terms, mut logits, mut key_energy, mut mask_energy] = [[0.0; LANES]; 5];
        let each_key = self.weights.iter().zip(&self.energies).zip(dots).zip(mask).zip(keys);
        for ((((weights, energies), dots), mask), key) in each_key {
            for lane in 0..LANES {
                let (is_seen, square) = (mask[lane] != f64::NEG_INFINITY, weights[lane] * weights[lane]);
                let added = if is_seen { mask[lane] } else { 0.0 };
                visible[lane] += if is_seen { 1.0 } else { 0.0 };
                terms[lane] += square * key.panel_scale * f64::from(energies[lane]);
                logits[lane] += square * dots[lane] * dots[lane];
                key_energy[lane] += square * key.energy;
                mask_energy[lane] += square * added * added;
            }
        }
        (self.weight_energy, self.energies) = (energy, Vec::new());
        for lane in (0..self.members.len()).filter(|&lane| visible[lane] > 0.0) {
            let (divisor, per_energy) = (sum[lane] + sinks[lane], 1.0 / energy[lane].max(f64::MIN_POSITIVE));
            let (query, share) = (&mut self.queries[lane], 1.0 / (divisor * divisor));
            self.divisors[lane] = divisor;
            *query = Query {
                visible: visible[lane],
                creep: if query.slope_error > 0.0 {
                    creep(self.weights.iter().map(|weights| weights[lane]))
                } else {
                    0.0
                },
                raw_sum: sum[lane],
                divisor,
                weight_energy: energy[lane] * share,
                weight_fourth: fourth[lane] * share * share,
                small_mass: small_mass[lane] / divisor,
                small_energy: small_energy[lane] * share,
                logit_energy: scale * scale * self.q_scales[lane] * terms[lane] * per_energy,
                logit_square: logits[lane] * per_energy,
                q8_variance: query.q8_variance * scale * scale * key_energy[lane] * per_energy,
                mask_energy: mask_energy[lane] * per_energy,
                // A kernel may round the weights before it divides them by their sum, or after.
                weights_fit: fits_bf16(f64::from_bits(used[lane]))
                    && self.weights.iter().all(|weights| fits_bf16(weights[lane] / divisor)),
                ..*query
            };
        }
    }

    /// `rough` is scratch memory for the channels.
    pub fn meet_values(&mut self, values: &Panel, index: usize, rough: &mut [Lanes<f32>]) {
        let Some(first) = self.starts[index] else { return };
        let weights = &self.weights[first..][..values.rows.len()];
        values.values.add_weighted_rows(weights, &mut self.sums[0]);
        vectorized(
            #[inline(always)]
            |_| {
                let (mut squares, mut terms) = (Vec::with_capacity(weights.len()), self.terms);
                let per_square = lanes(|lane| rounded_share(self.weight_energy[lane].max(1.0)));
                for (weights, row) in weights.iter().zip(&values.rows) {
                    let (energy, most) =
                        (lanes(|lane| weights[lane] * weights[lane]), if row.largest > 0.0 { 1.0 } else { 0.0 });
                    squares.push(lanes(|lane| square(energy[lane])));
                    let shares = lanes(|lane| energy[lane] * per_square[lane]);
                    terms = lanes(|lane| terms[lane] + if shares[lane] < most { shares[lane] } else { most });
                }
                self.terms = terms;
                let parts = [
                    (values.rough.as_ref().expect("values have it"), values.scale.sqrt()),
                    (&values.squares, values.scale),
                ];
                for ((matrix, scale), sums) in parts.into_iter().zip(&mut self.sums[1..]) {
                    rough.fill([0.0; LANES]);
                    matrix.add_weighted_rows(&squares, rough);
                    for (sums, rough) in sums.iter_mut().zip(&*rough) {
                        *sums = lanes(|lane| sums[lane] + scale * f64::from(rough[lane]));
                    }
                }
            },
        );
    }

    /// A query's facts. Its outputs go to `values`, each with its energy and its spread.
    pub fn finish(&self, lane: usize, values: &mut [f64], moments: &mut [[f64; 2]]) -> Query {
        let (query, divisor) = (self.queries[lane], self.divisors[lane]);
        let share = 1.0 / (divisor * divisor);
        for (channel, (value, moments)) in values.iter_mut().zip(moments).enumerate() {
            let (mean, energy) = (self.sums[1][channel][lane] * share, self.sums[2][channel][lane] * share);
            *value = self.sums[0][channel][lane] / divisor;
            *moments = [energy, (energy - 2.0 * *value * mean + *value * *value * query.weight_energy).max(0.0)];
        }
        Query { terms: self.terms[lane], ..query }
    }
}
