//! The contract in a form that a few lines of C can check: each value, each row, and the gain.
//!
//! It is never stricter than the judge. It is milder where that pools columns and tiles, or tells shortcuts apart.

use super::{Expected, Model, Pooling};
use crate::precision::{Allowance, ELEMENT_SIGMAS, Shortcuts, loss_limit, pool_sigmas};

/// What the whole contract lets one value lose.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Leeway {
    allowance: Allowance,
    /// The size of errors at which its row is lost, whatever explains them.
    lost_at: f64,
    pooling: Pooling,
}

impl Leeway {
    pub fn of(allowance: Allowance, pooling: Pooling) -> Leeway {
        Leeway { allowance, lost_at: f64::INFINITY, pooling }
    }

    /// Those of an op that has hazards, under the widest shortcuts of its contract.
    pub fn of_model(expected: &Expected, model: &impl Model, shortcuts: Shortcuts) -> Vec<Leeway> {
        let limit = if shortcuts.fp4_activations { f64::INFINITY } else { loss_limit(expected.shape[0]) };
        let (allowance, in_f32) = (model.allowances(shortcuts), model.allowances(Shortcuts::default()));
        let leeway = |at: usize| {
            let lost_at = limit * model.scale(at) + model.inherent_error(shortcuts, at) + in_f32(at).limit();
            Leeway { lost_at, ..Leeway::of(allowance(at), expected.pooling) }
        };
        (0..expected.values.len()).map(leeway).collect()
    }
}

/// One value of an output.
#[derive(Debug, Clone, Copy)]
pub struct Right {
    /// NaN if it may be anything.
    pub value: f64,
    /// How far off it may be.
    pub limit: f64,
    /// The root of the mean squared error that its row may have.
    pub row_limit: f64,
}

impl Right {
    /// For a value that is not checked.
    pub const ANY: Right = Right { value: f64::NAN, limit: 0.0, row_limit: f64::INFINITY };
}

/// What one round of one output must meet.
#[derive(Debug, Clone)]
pub struct Tolerance {
    /// In the output's order.
    pub rights: Vec<Right>,
    /// How many make a row.
    pub row_len: usize,
    /// On the regression of error on value, with each weighted by the inverse square of its limit.
    pub gain_limit: f64,
}

fn norm(values: impl Iterator<Item = f64>) -> f64 {
    values.map(|value| value * value).sum::<f64>().sqrt()
}

fn row_limit(row: &[Leeway]) -> f64 {
    let allowances = || row.iter().map(|leeway| leeway.allowance);
    let explained = match row[0].pooling {
        Pooling::None => f64::INFINITY,
        Pooling::RowNorm => row[0].allowance.limit(),
        // One value's noise may outweigh that of all the others, and then it has its own limit.
        Pooling::Noise { .. } | Pooling::Rows { .. } => {
            pool_sigmas(row.len()) * norm(allowances().map(|one| one.sigma))
                + ELEMENT_SIGMAS * allowances().map(|one| one.sigma).fold(0.0, f64::max)
                + norm(allowances().map(|one| Allowance { sigma: 0.0, ..one }.limit()))
        }
    };
    explained.min(norm(row.iter().map(|leeway| leeway.lost_at))) / (row.len() as f64).sqrt()
}

fn gain_limit(values: &[f64], leeways: &[Leeway]) -> f64 {
    let (Pooling::Noise { sources } | Pooling::Rows { sources }) = leeways[0].pooling else { return f64::INFINITY };
    let (mut signal, mut excused, mut variance) = (0.0, 0.0, 0.0);
    for (value, Leeway { allowance, .. }) in values.iter().zip(leeways) {
        if value.is_finite() && allowance.limit().is_finite() {
            let weight = value / allowance.limit().powi(2);
            signal += weight * value;
            excused += weight.abs() * (allowance.bias + allowance.drift);
            variance += (weight * allowance.sigma).powi(2);
        }
    }
    // Outputs that share their roundings do not average them out.
    let shared = (values.len() as f64 / sources).max(1.0);
    ((excused + ELEMENT_SIGMAS * (variance * shared).sqrt()) / signal).min(f64::INFINITY)
}

impl Tolerance {
    pub(crate) fn new(values: &[f64], leeways: &[Leeway], row_len: usize) -> Tolerance {
        let mut rights = Vec::with_capacity(values.len());
        for (values, row) in values.chunks(row_len).zip(leeways.chunks(row_len)) {
            let row_limit = row_limit(row);
            let right = |(&value, leeway): (&f64, &Leeway)| match leeway.allowance.limit() {
                limit if limit.is_finite() && !value.is_nan() => Right { value, limit, row_limit },
                _ => Right::ANY,
            };
            rights.extend(values.iter().zip(row).map(right));
        }
        Tolerance { rights, row_len, gain_limit: gain_limit(values, leeways) }
    }

    /// Whether some values pass all three tests.
    pub fn accepts(&self, got: &[f64]) -> bool {
        let (mut along, mut signal, mut is_right) = (0.0, 0.0, true);
        for (got, rights) in got.chunks(self.row_len).zip(self.rights.chunks(self.row_len)) {
            let (mut squares, mut room) = (0.0, 0.0);
            for (got, right) in got.iter().zip(rights).filter(|(_, right)| !right.value.is_nan()) {
                let error = if *got == right.value { 0.0 } else { got - right.value };
                is_right &= error.abs() <= right.limit;
                squares += error * error;
                room = self.row_len as f64 * right.row_limit.powi(2);
                along += error * right.value / right.limit.powi(2);
                signal += (right.value / right.limit).powi(2);
            }
            is_right &= squares <= room;
        }
        let has_gain = (along / signal).abs() > self.gain_limit;
        is_right && !has_gain
    }
}
