//! How far two runs of one graph may differ, when one is computed node by node and the other as the backend fuses it.

/// The distance between two runs of a row, over its length, within one layer. Two orders of the same arithmetic differ by
/// its noise, and the contract calls a result lost past 5%.
const LAYER_LIMIT: f64 = 0.05;
/// Over many layers that noise adds up, and near a tie it chooses another expert. Then only answers that differ by half
/// their size are known not to be the same.
const LOOSE_LIMIT: f64 = 0.5;

/// What lies between a tensor and the last place at which both runs had the same values.
#[derive(Debug, Clone, Copy)]
pub struct Stretch {
    /// Whether it is at most one layer.
    pub is_short: bool,
    /// Whether experts were chosen in it.
    pub is_routed: bool,
}

/// How the rows of two runs compare.
#[derive(Debug, Clone, Copy)]
pub struct Comparison {
    /// The largest distance, which is infinite if the fused run is not finite.
    pub error: f64,
    /// What a distance may be.
    pub limit: f64,
    /// The rows that are beyond that.
    pub far: usize,
    /// All rows.
    pub rows: usize,
    is_routed: bool,
}

impl Stretch {
    /// `None` if the run node by node is not finite itself.
    pub fn compare(self, fused: &[f64], stepwise: &[f64], row_len: usize) -> Option<Comparison> {
        let distance = |(fused, stepwise): (&[f64], &[f64])| {
            let size = stepwise.iter().map(|value| value * value).sum::<f64>().max(f64::MIN_POSITIVE);
            let error = (fused.iter().zip(stepwise).map(|(a, b)| (a - b).powi(2)).sum::<f64>() / size).sqrt();
            if error.is_nan() { f64::INFINITY } else { error }
        };
        let errors: Vec<f64> = fused.chunks(row_len).zip(stepwise.chunks(row_len)).map(distance).collect();
        let limit = if self.is_short && !self.is_routed { LAYER_LIMIT } else { LOOSE_LIMIT };
        stepwise.iter().all(|value| value.is_finite()).then(|| Comparison {
            error: errors.iter().copied().fold(0.0, f64::max),
            limit,
            far: errors.iter().filter(|error| **error > limit).count(),
            rows: errors.len(),
            is_routed: self.is_routed,
        })
    }
}

impl Comparison {
    /// `streak` counts the graphs in a row, this one included, in which some row was far off. Another choice of experts is
    /// one token's chance: it does not come again and again, nor for a tenth of the tokens.
    pub fn is_wrong(&self, streak: u32) -> bool {
        let is_no_chance = self.error.is_infinite() || streak > 1 || (self.far > 1 && 10 * self.far > self.rows);
        self.far > 0 && (!self.is_routed || is_no_chance)
    }
}
