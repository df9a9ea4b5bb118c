//! What an activation may lose beyond the f32 of [`Bounded`](super::Bounded).

use conform_ops::{
    DType,
    glu::{ALPHA, Kind, LIMIT},
};

use super::{F16_MAX, F16_MIN_NORMAL, U_BF16, U_F16, exp::native_error};

/// An activation, with the slope and the limit of those that have them.
#[derive(Clone, Copy)]
pub(crate) struct Unit {
    pub kind: Kind,
    pub alpha: f32,
    pub limit: f32,
}

impl Unit {
    pub fn usual(kind: Kind) -> Unit {
        Unit { kind, alpha: ALPHA, limit: LIMIT }
    }
}

/// GELU is defined by a function that hardware gives to 11 bits, as it does `sin`: GPUs have a `tanh` that is within
/// 2^-11, and ggml's CPU backend looks the result up in a table with f16 entries and f16 keys. The key's rounding is
/// multiplied by a slope of at most 1.13, and the entry is no larger than the gate.
pub(crate) fn gelu_error(gate: f64) -> f64 {
    2.13 * U_F16 * gate.abs().max(F16_MIN_NORMAL)
}

/// The argument of the sigmoid that a gate is multiplied with, if the activation has one.
fn sigmoid_argument(Unit { kind, alpha, limit }: Unit, gate: f64) -> Option<f64> {
    match kind {
        Kind::Swiglu => Some(gate),
        Kind::GegluQuick => Some(f64::from(alpha) * gate),
        Kind::SwigluOai => Some(f64::from(alpha) * gate.min(limit.into())),
        Kind::Reglu | Kind::Geglu | Kind::GegluErf => None,
    }
}

/// What computing in the tensors' own 16-bit type adds to the error of an activation, as SYCL does.
fn narrow_error(activation: Unit, gate: f64, dtype: DType) -> f64 {
    let (unit, least) = match dtype {
        DType::F16 => (U_F16, F16_MIN_NORMAL),
        DType::BF16 => (U_BF16, 0.0),
        _ => return 0.0,
    };
    match (activation.kind, sigmoid_argument(activation, gate)) {
        (Kind::Reglu, _) => 0.0,
        // OpenCL allows a 16-bit `exp` two ulps and a division one, and there is an addition.
        (Kind::Swiglu, _) => 7.0 * unit * gate.abs() / (1.0 + (-gate).exp()),
        // The same with a product; the argument has two roundings, and the sigmoid may be a subnormal.
        (_, Some(argument)) => ((8.0 + 2.0 * argument.abs()) * unit / (1.0 + (-argument).exp()) + least) * gate.abs(),
        // Half of the gate times `1 + f(x)`. `f` is within four ulps of a number under 1, and the sum is rounded. The
        // seven roundings of `x` move `f` by under half a unit each, since `x f'(x)` is under 1/2.
        (_, None) => 5.0 * unit * gate.abs(),
    }
}

/// What the contract allows `activation(gate) * up` beyond f32, given its right `value`.
pub(crate) fn coarse_error(unit: Unit, (gate, up): (f64, f64), value: f64, dtype: DType) -> f64 {
    let of_function = match unit.kind {
        Kind::Geglu | Kind::GegluErf | Kind::GegluQuick => gelu_error(gate) * up.abs(),
        Kind::SwigluOai => native_error(gate) * value.abs(),
        Kind::Swiglu | Kind::Reglu => 0.0,
    };
    of_function + narrow_error(unit, gate, dtype) * up.abs()
}

/// Whether the `exp` in a gate's sigmoid overflows if it is computed in f16, which makes the activation zero.
pub(crate) fn exp_overflows(unit: Unit, gate: f64) -> bool {
    // Rounding the argument moves its `exp` by up to 1%.
    sigmoid_argument(unit, gate).is_some_and(|argument| (-argument).exp() > 0.98 * F16_MAX)
}

/// Whether a gate is out of range for a GELU that takes it as an f16, as the table of ggml's CPU backend does.
pub(crate) fn key_overflows(unit: Unit, gate: f64) -> bool {
    matches!(unit.kind, Kind::Geglu | Kind::GegluErf | Kind::GegluQuick) && gate.abs() > F16_MAX
}
