//! What the operands of the table's ops hold.

use super::{Rng, pow2};
use crate::Case;

/// Writes the row with this index, which starts as zeros.
pub(crate) type Fill = fn(&Case, usize, &mut Rng, &mut [f64]);

/// Where a function changes its formula, rounds, or leaves the range of `exp` in f16 and in f32.
const EDGES: [f64; 13] = [0.0, 0.5, 1.0, 1.5, 2.5, 3.0, 7.0, 10.0, 11.5, 20.0, 20.5, 89.0, 104.0];

/// Values of the case's data profile.
pub(crate) fn any(case: &Case, _: usize, rng: &mut Rng, row: &mut [f64]) {
    match case.choice("data") {
        "spread" => row.fill_with(|| rng.normal() * pow2(rng.int(-12, 6))),
        "edges" => row.fill_with(|| rng.sign() * EDGES[rng.below(EDGES.len())]),
        _ => rng.fill_normal(row, 2.0),
    }
}

/// The same away from zero.
pub(crate) fn nonzero(case: &Case, index: usize, rng: &mut Rng, row: &mut [f64]) {
    any(case, index, rng, row);
    row.iter_mut().for_each(|value| *value += value.signum() / 64.0);
}

pub(crate) fn positive(case: &Case, index: usize, rng: &mut Rng, row: &mut [f64]) {
    nonzero(case, index, rng, row);
    row.iter_mut().for_each(|value| *value = value.abs());
}

/// The same with a mean of its own in each row, which a sum must not lose and a norm must take off.
pub(crate) fn shifted(case: &Case, index: usize, rng: &mut Rng, row: &mut [f64]) {
    any(case, index, rng, row);
    let mean = rng.sign() * (0.5 + rng.uniform());
    row.iter_mut().for_each(|value| *value += mean);
}

/// Small values whatever the profile, as weights have.
pub(crate) fn small(_: &Case, _: usize, rng: &mut Rng, row: &mut [f64]) {
    rng.fill_normal(row, 0.25);
}

/// Factors just under 1, some of which forget within a few tokens and some over hundreds.
pub(crate) fn decays(_: &Case, _: usize, rng: &mut Rng, row: &mut [f64]) {
    row.fill_with(|| 1.0 - rng.uniform() * pow2(rng.int(-9, -1)));
}

/// Distinct experts, of as many as the key `experts` says.
pub(crate) fn experts(case: &Case, _: usize, rng: &mut Rng, row: &mut [f64]) {
    let experts = case.size("experts");
    let (first, stride) = (rng.below(experts), super::coprime_stride(experts));
    for (place, id) in row.iter_mut().enumerate() {
        *id = ((first + place * stride) % experts) as f64;
    }
}

/// Small additions, and negative infinity for one key in four.
pub(crate) fn mask(_: &Case, _: usize, rng: &mut Rng, row: &mut [f64]) {
    row.fill_with(|| if rng.below(4) == 0 { f64::NEG_INFINITY } else { rng.int(-4, 4) as f64 / 4.0 });
}

pub(crate) fn unit_vector(_: &Case, _: usize, rng: &mut Rng, row: &mut [f64]) {
    rng.fill_normal(row, 1.0);
    let length = row.iter().map(|value| value * value).sum::<f64>().sqrt().max(f64::MIN_POSITIVE);
    row.iter_mut().for_each(|value| *value /= length);
}
