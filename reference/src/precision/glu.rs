//! What GELU may lose beyond the f32 of [`Bounded`](super::Bounded).

use super::{F16_MIN_NORMAL, U_F16};

/// GELU is defined by a function that hardware gives to 11 bits, as it does `sin`: GPUs have a `tanh` that is within
/// 2^-11, and ggml's CPU backend looks the result up in a table with f16 entries and f16 keys. The key's rounding is
/// multiplied by a slope of at most 1.13, and the entry is no larger than the gate.
pub(crate) fn gelu_error(gate: f64) -> f64 {
    2.13 * U_F16 * gate.abs().max(F16_MIN_NORMAL)
}
