//! The limits of a fold: a sum of some of a token's outputs, with random signs, that is checked in their place.
//!
//! Each output counts in a unit of its own, which is the deviation that the contract allows it. A fold is then held to less
//! than the judge allows *one* value, so the noise of its other outputs can only make it stricter. That works because kernels
//! are quieter than the contract, which has every shortcut at its worst. The quieter one is, the more outputs a fold can take.

use super::{Allowance, ELEMENT_SIGMAS, U_F32, loss_limit, rounding_variance};

/// The most outputs in a fold. Reading the answer takes longer than computing so few folds.
const MOST_OUTPUTS: f64 = 64.0;
/// The deviation that a fold's own noise may have.
const NOISE: f64 = 0.8;
/// How far one fold may be off. Its noise can hide two or three deviations of a fault, which makes the judge's eight.
pub(crate) const FOLD_LIMIT: f64 = 5.5;
/// The RMS that a large pool of folds may have. The judge allows a pool of values 1.5.
const POOL_LIMIT: f64 = 1.3;

/// Whether so many folds, with this sum of squares, are quiet enough together. A few get the limit of one.
pub(crate) fn is_quiet(squares: f64, count: usize) -> bool {
    squares.sqrt() <= POOL_LIMIT * (count as f64).sqrt() + (FOLD_LIMIT - POOL_LIMIT)
}

/// The unit of a value with this allowance and scale, which is a sum of so many terms.
///
/// An eighth of a bias counts, which is its share of a value's limit. The unit is so small that a token whose folds are quiet
/// has not lost its result. It is at least the noise that f32 has in the longest fold, whose limit at k = 2048 is 1e-4 of the
/// scale: every contract allows rounded operands ten times that, and where no operand is rounded a wrong term is 2^-11 of the
/// largest sum or more.
pub(crate) fn unit(allowance: Allowance, scale: f64, terms: f64) -> f64 {
    let in_f32 = (MOST_OUTPUTS * rounding_variance(U_F32) * (terms + 16.0)).sqrt() * scale / NOISE;
    let allowed = allowance.sigma + allowance.bias / ELEMENT_SIGMAS;
    allowed.min(loss_limit(usize::MAX) / POOL_LIMIT * scale).max(in_f32)
}

/// How many outputs a fold can take, if their errors have this mean square in their units. 0 if not even one.
pub(crate) fn outputs_in_fold(mean_square: f64) -> usize {
    if mean_square.is_nan() { 0 } else { (NOISE * NOISE / mean_square).min(MOST_OUTPUTS) as usize }
}
