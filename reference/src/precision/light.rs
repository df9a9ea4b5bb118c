//! What a light op may lose beyond the f32 of [`Bounded`]. An answer that needs these terms passes as `f16-operands`.

use conform_ops::{DType, Op};

use super::{Bounded, F16_MAX, F16_MIN_NORMAL, U_BF16, U_F16, U_F32, exp::native_error, glu::gelu_error};

/// What a function loses on hardware that has it only coarsely, given its argument and its right value.
pub(crate) fn coarse_error(op: Op, argument: f64, value: f64) -> f64 {
    match op {
        // GPUs have a `tanh` of 11 bits, which GELU is built on.
        Op::Tanh => U_F16,
        Op::Gelu | Op::GeluErf | Op::GeluQuick => gelu_error(argument),
        // A native `exp` is off by a share of itself. That share of these is no larger, or it is absolute.
        Op::Exp | Op::Sigmoid | Op::Silu => native_error(argument) * value.abs(),
        Op::Expm1 | Op::Elu => native_error(argument) * (value + 1.0).abs(),
        _ => 0.0,
    }
}

/// What computing in the tensors' own 16-bit type adds, as SYCL does: the op's own roundings in f32, each as much larger
/// as the type is coarser. A factor that underflows f16 is lost, and that is multiplied by at most the argument.
pub(crate) fn narrow_error(dtype: DType, in_f32: Bounded, argument: f64) -> f64 {
    match dtype {
        DType::F16 => in_f32.error * U_F16 / U_F32 + F16_MIN_NORMAL * argument.abs().max(1.0),
        DType::BF16 => in_f32.error * U_BF16 / U_F32,
        _ => 0.0,
    }
}

/// A value that later ops read from a tensor. Beyond the range of f16 a correct kernel stores an infinity, or the largest
/// number, so what follows from it is not judged.
pub(crate) fn passed_on(value: Bounded, dtype: DType) -> Bounded {
    let overflows = dtype == DType::F16 && value.value.is_finite() && value.value.abs() + value.error > F16_MAX;
    if overflows { value.widened(f64::INFINITY) } else { value }
}
