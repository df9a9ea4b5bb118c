//! The error model of the Gated DeltaNet scan. The contract is f32, with the error of a GPU's `exp` and `rsqrt`,
//! or else with that of a native `exp`.
//!
//! Each row of the state evolves on its own, by a decay and then by `I - beta k k'`. Neither stretches a vector
//! while `beta |k|² <= 2`, so a bound on the 2-norm of a row's error can be carried from token to token.

use super::{U_F32, exp::native_error};

/// A chunked kernel takes decays as differences of running sums of the gates, over this many tokens.
pub(crate) const CHUNK: usize = 64;

/// The share of an answer's squared error that may be left once its decays have been fitted, for a native `exp` to be
/// what caused it. With such an `exp` only the noise of f32 is left, which is far under a tenth of any error that f32's
/// limits do not cover. Any other noise has `d` times the freedom of the decays, and nearly all of it is left.
pub(crate) const UNEXPLAINED_SHARE: f64 = 0.1;

/// What one token does to every row of a head's state.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Step {
    /// The head size.
    pub d: usize,
    /// The largest decay factor among the channels.
    pub decay: f64,
    /// The largest magnitude of a gate.
    pub gate: f64,
    /// The sum of `gate` over the last [`CHUNK`] tokens.
    pub chunk_gate: f64,
    pub beta: f64,
    pub key_norm: f64,
    pub query_norm: f64,
}

impl Step {
    /// The error of a dot product over the product of its operands' norms. `d` roundings of partial sums no larger
    /// than that have a deviation of `0.42 u sqrt(d)`; this is seven of those, and four roundings around it.
    fn dot(&self) -> f64 {
        U_F32 * (3.0 * (self.d as f64).sqrt() + 4.0)
    }
}

/// A bound on the 2-norm of the error in one row of the state.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct RowError {
    /// Errors that can repeat with the same sign at every token, and so add up.
    coherent: f64,
    /// The square of those that are independent from token to token, and so add in quadrature.
    independent: f64,
    /// What a native `exp` adds, which can also repeat.
    from_native_exp: f64,
}

impl RowError {
    /// Carries the bound over a token, given the row's norm after the decay and the value that it is moved towards.
    pub fn advance(&mut self, step: &Step, decayed_norm: f64, value: f64) {
        let stretch = step.decay * (1.0 - step.beta * step.key_norm.powi(2)).abs().max(1.0);
        // Vulkan allows `exp` an error of 3 + 2|x| ulps of 2u, the most of any API. A running sum of gates is off by
        // a few roundings of itself. The decay and the update may each truncate.
        let decay_error = U_F32 * (6.0 + 4.0 * step.gate + 4.0 * step.chunk_gate + 2.0);
        self.coherent = stretch * self.coherent + decay_error * decayed_norm;
        self.from_native_exp = stretch * self.from_native_exp + native_error(step.gate) * decayed_norm;
        let update = step.beta.abs() * step.key_norm * (step.key_norm * decayed_norm + value.abs());
        let fresh = step.dot() * update + 4.0 * U_F32 * decayed_norm;
        self.independent = stretch.powi(2) * self.independent + fresh.powi(2);
    }

    /// The bound.
    pub fn norm(&self) -> f64 {
        self.coherent + self.independent.sqrt()
    }

    /// What a native `exp` adds to it.
    pub fn native_norm(&self) -> f64 {
        self.from_native_exp
    }

    /// What a native `exp` adds to the bound on the output.
    pub fn native_output(&self, step: &Step) -> f64 {
        self.from_native_exp * step.query_norm / (step.d as f64).sqrt()
    }

    /// The bound on the output read from a row of this norm: Cauchy-Schwarz, plus `rsqrt` at 2 ulps and its use.
    pub fn output(&self, step: &Step, row_norm: f64, output: f64) -> f64 {
        (self.norm() + step.dot() * row_norm) * step.query_norm / (step.d as f64).sqrt() + 8.0 * U_F32 * output.abs()
    }
}
