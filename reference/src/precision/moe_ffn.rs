//! The error model of a whole expert layer: that of its three products, carried through the gate between them.

use super::{Allowance, U_F32, mul_mat::Operand};

/// The errors in the hidden values `silu(gate) * up` of one token in one expert.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Hidden {
    count: f64,
    variance: f64,
    largest_variance: f64,
    energy: f64,
    /// The sum of each value's magnitude times its one-sided error.
    leaning: f64,
}

impl Hidden {
    /// Adds one value, given the right `gate` and `up` and what their products may lose.
    pub fn add(&mut self, (gate, gate_error): (f64, Allowance), (up, up_error): (f64, Allowance)) {
        let sigmoid = 1.0 / (1.0 + (-gate).exp());
        // SiLU's second derivative is at most 0.5, so over two deviations its slope grows by at most one.
        let slope = (sigmoid * (1.0 + gate * (1.0 - sigmoid))).abs() + gate_error.sigma;
        let (by_gate, by_up) = (slope * (up.abs() + up_error.sigma), (gate * sigmoid).abs());
        let value = gate * sigmoid * up;
        let one_sided = by_gate * (gate_error.bias + gate_error.drift)
            + by_up * (up_error.bias + up_error.drift)
            + U_F32 * (18.0 + 4.0 * gate.abs()) * value.abs();
        let variance = (by_gate * gate_error.sigma).powi(2) + (by_up * up_error.sigma).powi(2);
        self.count += 1.0;
        self.variance += variance;
        self.largest_variance = self.largest_variance.max(variance);
        self.energy += value * value;
        self.leaning += one_sided * value.abs();
    }

    /// Adds these errors to the allowance of an output of the last product, whose weights are `row`.
    pub fn carry(&self, row: &Operand, value: f64, own: Allowance) -> Allowance {
        // Errors meet weights of the row's mean square, but the largest may meet the largest.
        let inherited = (row.energy * self.variance / self.count).max(row.largest.powi(2) * self.largest_variance);
        // One-sided errors are a share of each hidden value, so mostly a gain, and for the rest like noise.
        let share = self.leaning / self.energy.max(f64::MIN_POSITIVE);
        let typical = (row.energy * self.energy / self.count).sqrt();
        // A few large hidden values carry most of the error, and all of a token's outputs share those.
        let shared = 4.0 * (inherited * self.largest_variance / self.variance.max(f64::MIN_POSITIVE)).sqrt();
        let drift = own.drift + share * (value.abs() + typical / 2.0) + shared;
        Allowance { sigma: (own.sigma.powi(2) + inherited).sqrt(), bias: own.bias, drift }
    }
}
