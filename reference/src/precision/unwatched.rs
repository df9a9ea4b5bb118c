//! How far two runs may differ, when one is computed node by node and the other as the backend fuses it: within a graph, and
//! in their results.

/// The distance between two runs of a row, over its length, within one layer. Two orders of the same arithmetic differ by
/// its noise, and the contract calls a result lost past 5%.
const LAYER_LIMIT: f64 = 0.05;
/// The same for a fused group of light ops on f32 tensors, in which even bf16 would lose under 0.4% at a time.
const LIGHT_LIMIT: f64 = 0.01;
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
        self.far > 0 && (!self.is_routed || self.is_beyond_a_tie(streak))
    }

    /// Whether a fused group cannot differ so from its nodes. A light one has no product, choice or quantization.
    pub fn is_beyond_a_group(&self, is_light: bool) -> bool {
        self.error > if is_light { LIGHT_LIMIT } else { LAYER_LIMIT }
    }

    /// The test of [`Self::is_wrong`], for rows that a choice of experts has made.
    pub fn is_beyond_a_tie(&self, streak: u32) -> bool {
        self.error.is_infinite() || streak > 1 || (self.far > 1 && 10 * self.far > self.rows)
    }
}

/// The sums that stand for a row. The length of a difference is then known to about 9%, which is 1 / sqrt(2 * 64).
const SUMS: usize = 64;
/// A token that one run is sure of and that is not among so many of the other's best was not moved there by noise.
const BEST: usize = 16;
/// Two healthy runs' rows differ by a few percent: any change in the order of sums makes 8-bit activations round otherwise,
/// and each product then adds its own noise of up to 1%. Over 200 products that is 14%, and this is well past it.
const FAR: f64 = 0.25;

/// Whether a node that is off by this share of its values may well leave a run's results near to sound ones.
pub fn is_slight(error: f64) -> bool {
    error <= FAR
}

/// A row of a run's result in a few hundred bytes.
#[derive(Debug, Clone)]
pub struct Sketch {
    /// Of its values with fixed random signs. Logits are taken from their mean, which no sampler sees.
    sums: [f32; SUMS],
    /// The places of its largest values, the largest first.
    best: Vec<u32>,
    /// Whether it is of logits, and the best has most of the probability.
    is_sure: bool,
    is_logits: bool,
    is_finite: bool,
    row_len: usize,
}

impl Sketch {
    /// Among logits, a token that a model rules out has negative infinity.
    pub fn of(values: &[f32], is_logits: bool) -> Sketch {
        let allowed =
            || values.iter().copied().enumerate().filter(|(_, value)| !is_logits || *value != f32::NEG_INFINITY);
        let (count, total) =
            allowed().fold((0, 0.0), |(count, total), (_, value)| (count + 1, total + f64::from(value)));
        let mean = if is_logits { (total / f64::from(count)) as f32 } else { 0.0 };
        let (mut sums, mut best) = ([0.0; SUMS], Vec::<u32>::with_capacity(BEST + 1));
        for (at, value) in allowed() {
            let bits = (at as u32 + 1).wrapping_mul(0x9E37_79B9);
            let sign = (bits ^ (bits >> 15)).wrapping_mul(0x85EB_CA6B) & (1 << 31);
            sums[at % SUMS] += f32::from_bits((value - mean).to_bits() ^ sign);
            if best.get(BEST - 1).is_none_or(|&least| value > values[least as usize]) {
                best.insert(best.partition_point(|&other| values[other as usize] >= value), at as u32);
                best.truncate(BEST);
            }
        }
        let top = best.first().map_or(0.0, |&at| values[at as usize]);
        let is_sure = is_logits
            && values.iter().filter(|value| top - **value < 16.0).map(|value| (value - top).exp()).sum::<f32>() < 2.0;
        let is_finite = count > 0 && sums.iter().all(|sum| sum.is_finite());
        Sketch { sums, best, is_sure, is_logits, is_finite, row_len: values.len() }
    }

    /// Whether a sampler reads it.
    pub fn is_logits(&self) -> bool {
        self.is_logits
    }

    /// Whether all its values are numbers.
    pub fn is_finite(&self) -> bool {
        self.is_finite
    }

    /// How many values it stands for.
    pub fn row_len(&self) -> usize {
        self.row_len
    }

    /// The place of the largest value.
    pub fn best(&self) -> usize {
        self.best.first().map_or(0, |&at| at as usize)
    }

    /// The length of the difference over that of the shorter row. It is infinite if either is not finite.
    fn distance(&self, other: &Sketch) -> f64 {
        if !(self.is_finite && other.is_finite) {
            return f64::INFINITY;
        }
        let energy = |sums: &[f32; SUMS]| sums.iter().map(|&sum| f64::from(sum).powi(2)).sum::<f64>();
        let difference = std::array::from_fn(|at| self.sums[at] - other.sums[at]);
        let distance =
            (energy(&difference) / energy(&self.sums).min(energy(&other.sums)).max(f64::MIN_POSITIVE)).sqrt();
        // A few wrong logits hardly show in the length, and decide the text all the same.
        let is_stranger = |one: &Sketch, to: &Sketch| one.is_sure && !to.best.contains(&one.best[0]);
        if is_stranger(self, other) || is_stranger(other, self) { distance.max(1.0) } else { distance }
    }

    /// Whether rounding cannot be why they differ.
    pub fn is_far_from(&self, other: &Sketch) -> bool {
        self.distance(other) > FAR
    }
}

/// How far apart two runs are, in each row that both have.
#[derive(Debug, Clone, Default)]
pub struct Distances {
    rows: Vec<f64>,
    /// In how many the likeliest token is another.
    pub changed_choices: usize,
}

impl<'a> FromIterator<(&'a Sketch, &'a Sketch)> for Distances {
    fn from_iter<I: IntoIterator<Item = (&'a Sketch, &'a Sketch)>>(pairs: I) -> Distances {
        let mut distances = Distances::default();
        for (one, other) in pairs {
            distances.rows.push(one.distance(other));
            distances.changed_choices += usize::from(one.is_logits && (one.best() != other.best() || !one.is_finite));
        }
        distances
    }
}

impl Distances {
    /// How many rows were compared.
    pub fn count(&self) -> usize {
        self.rows.len()
    }

    /// The largest.
    pub fn largest(&self) -> f64 {
        self.rows.iter().copied().fold(0.0, f64::max)
    }

    /// A row that is wholly another counts as 1, however wild it is.
    fn mean(&self) -> f64 {
        self.rows.iter().map(|distance| distance.min(1.0)).sum::<f64>() / self.rows.len().max(1) as f64
    }

    /// The rows that rounding does not explain.
    pub fn far(&self) -> usize {
        self.rows.iter().filter(|distance| **distance > FAR).count()
    }

    /// The first row that is [far](Self::far), or failing that the first that is [noticeable](Self::is_noticeable).
    pub fn first(&self) -> Option<usize> {
        [FAR, LAYER_LIMIT].iter().find_map(|limit| self.rows.iter().position(|distance| distance > limit))
    }

    /// Whether some row differs by as much as the contract calls lost. Between runs with the same arithmetic, that is a fault.
    pub fn is_noticeable(&self) -> bool {
        self.largest() > LAYER_LIMIT
    }

    /// Whether they differ by more than two healthy runs with other arithmetic can. One token's row is chance: a near tie
    /// picks another expert, or a model that is unsure turns a little noise into another result.
    pub fn is_garbled(&self) -> bool {
        let (far, rows) = (self.far(), self.rows.len());
        far > 0 && (self.largest().is_infinite() || far == rows || (far > 1 && 10 * far > rows))
    }

    /// Whether a run that is this far from a sound one is garbled about as badly as another.
    pub fn is_as_garbled_as(&self, before: &Distances) -> bool {
        self.is_garbled() && before.is_garbled() && 2.0 * self.mean() > before.mean()
    }

    /// Whether it has lost what made another as far as `before`: it has at most a third of that.
    pub fn is_rid_of(&self, before: &Distances) -> bool {
        let has_no_peak = before.far() > 0 && self.far() == 0 && 3.0 * self.largest() <= before.largest();
        !self.rows.is_empty() && !self.is_garbled() && (has_no_peak || 3.0 * self.mean() <= before.mean())
    }

    /// The same after a fault that is known has been put right. If that was slight, it is lost in the noise of fusion.
    pub fn is_repair_of(&self, before: &Distances) -> bool {
        if before.is_garbled() { self.is_rid_of(before) } else { !self.is_garbled() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn logits(phase: f32) -> Vec<f32> {
        (0..5000).map(|at| 3.0 * (at as f32 * at as f32 * 0.37 + phase).sin()).collect()
    }

    #[test]
    fn a_sketch_keeps_distances_and_ignores_a_shift() {
        let (row, noise) = (logits(0.0), logits(1.57));
        let distance = |other: Vec<f32>| Sketch::of(&row, true).distance(&Sketch::of(&other, true));
        assert!(distance(row.iter().map(|value| value + 9.0).collect()) < 1e-4);
        assert!((0.07..0.14).contains(&distance(row.iter().zip(&noise).map(|(a, b)| a + 0.1 * b).collect())));
        assert!(distance(vec![f32::NAN; 5000]).is_infinite());

        let mut spiked = row.clone();
        spiked[0] = 20.0;
        assert!(distance(spiked) >= 1.0);
    }
}
