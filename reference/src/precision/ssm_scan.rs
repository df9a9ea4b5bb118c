//! What `ssm_scan` may lose beyond the f32 of [`Bounded`](super::Bounded).

use super::{ELEMENT_SIGMAS, F16_MIN_NORMAL, U_F16, U_F32, rounding_variance};

/// Past this many tokens a Mamba-2 kernel may work in chunks, as products of f16 matrices.
pub(crate) const F16_PAST_TOKENS: usize = 128;

/// A chunked kernel takes decays as differences of running sums of their exponents, over this many tokens.
pub(crate) const CHUNK: usize = 256;

/// The error of one token's exponent, given the sum of the exponents' magnitudes over its chunk: four roundings.
pub(crate) fn exponent_error(chunk_sum: f64) -> f64 {
    4.0 * U_F32 * chunk_sum
}

/// What f16 intermediates add to the limit of a value whose terms have this sum of squares.
///
/// A term is rounded as `B`, `C`, `x` times the step, `C . B`, that times the decay, and as part of a chunk's state.
/// The last three act on sums, which can be several times their terms' norm in a whole row at once: hence twice the
/// variance. Intermediates under the smallest normal f16 may be flushed.
pub(crate) fn f16_error(value: f64, energy: f64, largest_operand: f64) -> f64 {
    const ROUNDINGS: f64 = 6.0;
    let sigma = (2.0 * ROUNDINGS * rounding_variance(U_F16) * (energy + value * value)).sqrt();
    ELEMENT_SIGMAS * (sigma + F16_MIN_NORMAL * largest_operand) + ROUNDINGS * U_F16 * value.abs()
}
