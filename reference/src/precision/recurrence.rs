//! Recurrences in which a running bound would grow with each step though the true error does not.

use super::{Bounded, ELEMENT_SIGMAS, U_F32};

/// The share by which a matrix may be off after so many of Sinkhorn's steps, if its entries began within `start` of theirs.
///
/// The result is the first matrix with its rows and columns scaled. Each step rounds every entry, by one ulp, as if the first
/// matrix had been that far off. And it sets each scale from a sum of such entries and a reciprocal, 7 ulps more. A scale is
/// a weighted mean in the logarithms, so it passes on the error of the last scales and does not enlarge it.
pub(crate) fn sinkhorn_error(start: f64, steps: usize) -> f64 {
    let ulp = 2.0 * U_F32;
    let of_entries = |step: usize| start + step as f64 * ulp;
    let of_scales: f64 = (0..steps).map(|step| of_entries(step) + 7.0 * ulp).sum();
    (of_entries(steps) + 2.0 * of_scales).exp_m1()
}

/// The covariance of the errors in a row of RWKV-7's state, for the worst row.
///
/// Every row takes the step `s' = s M + ...` with `M = diag(decay) + a b^T`, so its errors do too, and `P' = M^T P M + Q`.
/// `Q` takes the bound on each step's own rounding for its deviation, which is over three times the true one.
pub(crate) struct StateNoise {
    d: usize,
    covariance: Vec<f64>,
}

impl StateNoise {
    pub fn new(d: usize) -> StateNoise {
        StateNoise { d, covariance: vec![0.0; d * d] }
    }

    fn times(&self, vector: &[f64]) -> Vec<f64> {
        self.covariance.chunks(self.d).map(|row| row.iter().zip(vector).map(|(p, x)| p * x).sum()).collect()
    }

    /// `read` bounds the rounding of `s . a`, and `own` that of each column's update.
    pub fn step(&mut self, [decay, a, b]: [&[f64]; 3], read: f64, own: &[f64]) {
        let along = self.times(a);
        let of_read = along.iter().zip(a).map(|(p, a)| p * a).sum::<f64>() + read * read;
        for (i, row) in self.covariance.chunks_mut(self.d).enumerate() {
            for (j, p) in row.iter_mut().enumerate() {
                let crossed = decay[i] * along[i] * b[j] + b[i] * along[j] * decay[j];
                *p = decay[i] * *p * decay[j] + crossed + of_read * b[i] * b[j];
            }
            row[i] += own[i] * own[i];
        }
    }

    /// The limit of a row's product with a vector.
    pub fn limit_along(&self, vector: &[f64]) -> f64 {
        let variance: f64 = self.times(vector).iter().zip(vector).map(|(p, x)| p * x).sum();
        ELEMENT_SIGMAS * variance.abs().sqrt()
    }

    /// The limit of one column.
    pub fn limit_at(&self, column: usize) -> f64 {
        ELEMENT_SIGMAS * self.covariance[column * self.d + column].abs().sqrt()
    }
}

/// The error of one unknown of a triangular system, given its row of the inverse and each equation's own rounding.
///
/// Substitution solves a system whose right side is off by those roundings, and the inverse carries them over. Libraries
/// invert the diagonal blocks first, which rounds as much again.
pub(crate) fn solution_error(inverse_row: &[f64], equations: &[Bounded]) -> f64 {
    2.0 * inverse_row.iter().zip(equations).map(|(factor, equation)| factor.abs() * equation.error).sum::<f64>()
}
