//! What a native `exp` may lose beyond the f32 of [`Bounded`](super::Bounded).
//!
//! OpenCL and SYCL promise no accuracy for theirs, and ggml uses it in `soft_max`, `gdn` and `swiglu_oai`. An answer that
//! needs these terms passes as `f16-operands`.

/// Its relative error: 12 bits, as x86's approximate instructions have. The coarsest that ggml runs on is that of Intel's
/// CPU runtime, which is off by up to 2.3e-4 on [-80, 0], and exact at 0.
const NATIVE: f64 = 1.0 / (1u64 << 12) as f64;

/// The share by which it may be off at this argument.
pub(crate) fn native_error(argument: f64) -> f64 {
    if argument == 0.0 { 0.0 } else { NATIVE }
}

/// The error of a softmax's weight `p`, or of the sum `p` of several: they are off one way, and the rest the other.
pub(crate) fn softmax_error(p: f64) -> f64 {
    2.0 * NATIVE * p * (1.0 - p).max(0.0) / (1.0 - 2.0 * NATIVE)
}

/// The error of any multiple of such a weight, whatever it has been divided by.
pub(crate) fn weight_error(weight: f64) -> f64 {
    2.0 * NATIVE * weight.abs() / (1.0 - 2.0 * NATIVE)
}
