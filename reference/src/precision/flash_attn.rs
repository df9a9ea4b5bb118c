//! The precision contract and error model of attention.
//!
//! One output is `o = sum of p * v` over the keys that a query sees. An error `e` in one logit moves it by
//! `e * p * (v - o)`, and an error in a weight or a value by that share of `p * v`.

use conform_ops::DType;

use super::{
    Allowance, Class, F16_MAX, F16_MIN_NORMAL, LEAST_WEIGHT, Shortcuts, Sum, U_BF16, U_F16, U_F32, rounding_variance,
};

/// How many standard deviations the logits that a row's channels share may be off.
const ROW_SIGMAS: f64 = 5.0;

/// The share by which a weight may gain more than a linear estimate says. If its logit gains `x` on the largest, it gains
/// `exp(x) - 1`, and `x` has the variance of two logits.
fn curvature(logit_variance: f64) -> f64 {
    let gain = ROW_SIGMAS * (2.0 * logit_variance).sqrt();
    gain.exp_m1() / gain - 1.0
}

/// The classes that the contract allows, the likeliest first among equally noisy ones. The last holds all the others.
pub(crate) fn ladder(keys: DType) -> Vec<(Class, Shortcuts)> {
    let f16 = Shortcuts { f16_operands: true, ..Shortcuts::default() };
    let bf16 = (Class::Bf16Operands, Shortcuts { bf16_operands: true, ..f16 });
    let q8 = (Class::Q8Activations, Shortcuts { q8_activations: true, ..f16 });
    let sums = (Class::F16Accumulator, Shortcuts { f16_accumulator: true, ..f16 });
    let all = Shortcuts { bf16_operands: true, q8_activations: keys.is_quantized(), ..sums.1 };
    let middle = match keys {
        DType::BF16 => [bf16, sums],
        _ if keys.is_quantized() => [q8, sums],
        _ => [sums, bf16],
    };
    let ends = [(Class::F32, Shortcuts::default()), (Class::F16Operands, f16), (Class::F16Accumulator, all)];
    vec![ends[0], ends[1], middle[0], middle[1], ends[2]]
}

/// How much a key counts among the additions that an f16 sum rounds: this times its squared weight, and at most 1. A term
/// under half an ulp of the sum is simply lost, so it adds no more variance than its own square.
pub(crate) fn rounded_share(weight_energy: f64) -> f64 {
    6.0 / (U_F16 * U_F16 * weight_energy)
}

/// The share of an f16 sum that an online softmax may lose by rescaling it, given the weights in the order of the keys.
///
/// Each new maximum multiplies the sum by `1 - d`. That happens about log(keys) times, unless the logits rise from key to key, as
/// ALiBi's do. Where `d` is a few ulps or less, the product is rounded the same way time after time: by up to `u`, or by
/// all of `d` if that is less. Larger steps give roundings of either sign, and soon make the earlier keys count for nothing.
pub(crate) fn creep(weights: impl Iterator<Item = f64>) -> f64 {
    let (mut top, mut lost) = (0.0, 0.0);
    for weight in weights {
        if weight > top {
            // Keys whose weight ends under an ulp have nothing to lose.
            let step = if weight < U_F16 { 1.0 } else { 1.0 - top / weight };
            lost += if step < 16.0 * U_F16 { step.min(U_F16) } else { 0.0 };
            top = weight;
        }
    }
    lost
}

/// A bound on what a kernel may hold in f16 before the softmax, from the sums of squares of a query and of its largest key.
///
/// No part of a dot product is larger than the product of the two norms. Kernels that quantize the query also keep the
/// sum of each 32 of its values, which is its dot product with 32 ones. The scale may come before the sum or after it.
pub(crate) fn reach_of_logits(query_energy: f64, key_energy: f64, scale: f64) -> f64 {
    (query_energy * key_energy.max(32.0)).sqrt() * scale.abs().max(1.0)
}

/// Facts about one query. Means are weighted by the squares of its weights `p`.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Query {
    /// Keys that it sees.
    pub visible: f64,
    /// The sum of [`rounded_share`] over the keys whose value is not zero.
    pub terms: f64,
    /// See [`creep`].
    pub creep: f64,
    /// The sum of the weights while the largest is still 1.
    pub raw_sum: f64,
    /// The same with the sink, which a kernel adds last.
    pub divisor: f64,
    /// The sums of `p²` and of `p⁴`.
    pub weight_energy: f64,
    pub weight_fourth: f64,
    /// The sums of `p` and of `p²` over the weights that would be f16 subnormals.
    pub small_mass: f64,
    pub small_energy: f64,
    /// The mean of a logit's squared terms, the keys' offsets included; and of its square, before any cap or mask.
    pub logit_energy: f64,
    pub logit_square: f64,
    /// The mean variance that 8-bit quantization of the query gives a logit.
    pub q8_variance: f64,
    /// The mean square of what the mask adds, and the share by which the slope on it may be off.
    pub mask_energy: f64,
    pub slope_error: f64,
    /// The largest magnitude among its head's values, and their mean square.
    pub largest_value: f64,
    pub value_square: f64,
    /// The most that the query, or a sum on the way to one of its logits, can reach: see [`reach_of_logits`].
    pub logit_reach: f64,
    /// Whether its weights, and its head's values, all fit 8 significant bits, so that no 16-bit format rounds them.
    pub weights_fit: bool,
    pub values_fit: bool,
}

/// The noise of a query's logits, and the [`curvature`] that follows from it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Logits {
    variance: f64,
    curvature: f64,
}

/// One output value with everything that its limit depends on.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Site<'a> {
    pub value: f64,
    /// The sum of `p² v²`, the values' offsets included.
    pub energy: f64,
    /// The sum of `p² (v - o)²`.
    pub spread: f64,
    pub query: &'a Query,
    pub head_size: f64,
    pub softcap: f64,
}

impl Site<'_> {
    /// Whether the query or a logit can leave the range of f16, or a sum of values before it is divided by the sum of the
    /// weights.
    pub fn may_overflow(&self) -> bool {
        let Query { divisor, visible, largest_value, value_square, logit_reach, .. } = *self.query;
        let whole = (self.value.abs() + 4.0 * self.energy.sqrt()) * divisor;
        // Until it meets the largest logit, an online softmax may give every key a weight of 1.
        let early = (visible * largest_value).min(2.0 * largest_value + 4.0 * (visible * value_square).sqrt());
        whole.max(early).max(largest_value).max(logit_reach) >= F16_MAX * (1.0 - 2.0 * U_BF16)
    }

    /// The magnitude of the sum of values before it is divided.
    pub fn undivided(&self) -> f64 {
        (self.value.abs() * self.query.divisor).min(self.query.raw_sum * self.query.largest_value)
    }

    /// What is lost if every f16 subnormal is flushed: variance, and bias. Small weights go, with or without their
    /// share of the denominator; so do small values, and a small result; and the inverse of a large denominator keeps
    /// only its bits above 2^-24.
    fn underflow(&self) -> (f64, f64) {
        let query = self.query;
        let small_values =
            F16_MIN_NORMAL.powi(2) * query.weight_energy * (F16_MIN_NORMAL / query.value_square.sqrt()).min(1.0);
        let inverse = if query.raw_sum > 1.0 / F16_MIN_NORMAL { query.raw_sum * U_F32 } else { 0.0 };
        let size = self.value.abs() + 2.0 * self.energy.sqrt();
        let result = if size < 8.0 * F16_MIN_NORMAL { 2.0 * size.min(F16_MIN_NORMAL) } else { 0.0 };
        let variance = query.small_energy * query.largest_value.powi(2) + small_values.min(self.energy);
        (variance, (query.small_mass + inverse) * self.value.abs() + result)
    }

    /// Whether the allowance for f16 underflow alone is enough to lose the result.
    pub fn may_underflow(&self) -> bool {
        let (variance, bias) = self.underflow();
        variance.sqrt() + bias > 0.05 * self.scale()
    }

    /// What such a query and such values usually give, should this output happen to be smaller. A sink may take nearly
    /// all the weight. What is left means nothing once it is under the rounding of one f16 value, which it is added to.
    pub fn scale(&self) -> f64 {
        let usual = self.query.weight_energy.max(U_F16 * U_F16) * self.query.value_square;
        self.value.powi(2).max(self.energy).max(usual).sqrt()
    }

    fn logit_variance(&self, shortcuts: Shortcuts) -> f64 {
        let Query { logit_energy, logit_square, mask_energy, slope_error, q8_variance, .. } = *self.query;
        // The dot product; the slope; and `exp` and `tanh`, within 32 u and 16 u of the cap where weights matter.
        let mut variance = rounding_variance(U_F32) * (self.head_size + 8.0) * (logit_energy + logit_square)
            + (slope_error + 4.0 * U_F32).powi(2) * mask_energy
            + (U_F32 * (32.0 + 16.0 * self.softcap)).powi(2);
        if shortcuts.f16_operands {
            // Each term: the query, scaled or not, the key with its scale and offset, and the product. The whole
            // logit: its own rounding and a GPU's `tanh`, which is worth three. The mask: the slope and its product.
            variance += rounding_variance(U_F16) * (6.0 * logit_energy + 4.0 * logit_square + 2.0 * mask_energy);
        }
        if shortcuts.bf16_operands {
            variance += 2.0 * rounding_variance(U_BF16) * logit_energy;
        }
        variance + if shortcuts.q8_activations { q8_variance } else { 0.0 }
    }

    /// What these shortcuts do to the logits, which is the same for each of a query's values.
    pub fn logits(&self, shortcuts: Shortcuts) -> Logits {
        let variance = self.logit_variance(shortcuts);
        Logits { variance, curvature: curvature(variance) }
    }

    /// What a kernel that takes these shortcuts may lose. A query that sees no key gets nothing.
    pub fn allowance(&self, shortcuts: Shortcuts) -> Allowance {
        self.allowance_with(shortcuts, self.logits(shortcuts))
    }

    /// The same, given what they do to its query's logits.
    #[inline]
    pub fn allowance_with(&self, shortcuts: Shortcuts, logits: Logits) -> Allowance {
        let (query, magnitude) = (self.query, self.value.abs());
        if query.visible == 0.0 {
            return Allowance::default();
        }
        // Each new maximum rescales the sum, which happens about log(keys) times.
        let sum = Sum { terms: query.terms + 16.0, value: self.value, energy: self.energy };
        let (mut variance, mut bias) = Sum { terms: query.visible + 16.0, ..sum }.rounding(U_F32);
        // Weights at the end of the range of f32 are flushed or held there, and so is a result.
        bias += LEAST_WEIGHT * (query.visible * query.largest_value + 1.0);
        // The denominator adds terms of one sign, so at worst its roundings all lean one way.
        variance += rounding_variance(U_F32) * query.visible * magnitude.powi(2);
        let mut drift = U_F32 * (query.visible + 16.0) * (magnitude + self.energy.sqrt());

        let from_logits = logits.variance * self.spread;
        variance += from_logits;
        // A row's channels share its logits. Where few keys matter the whole row is off together, as one value would be.
        let together =
            ROW_SIGMAS * (from_logits * query.weight_fourth).sqrt() / query.weight_energy.max(f64::MIN_POSITIVE);
        drift += together;
        // Past a noise of 1 a key of little weight can win, and all that holds is that the result lies among the values.
        let among_values = query.largest_value + magnitude;
        bias += if logits.variance > 1.0 { among_values } else { among_values.min(together * logits.curvature) };

        let [weights, values] = [query.weights_fit, query.values_fit].map(|fits| if fits { 0.0 } else { 1.0 });
        if shortcuts.f16_operands {
            // The weight, the value with its scale and offset, and their product; then the divisor and the result.
            let roundings = weights + 4.0 * values + 1.0;
            let (flushed_variance, flushed_bias) = self.underflow();
            variance +=
                rounding_variance(U_F16) * (roundings * self.energy + 2.0 * magnitude.powi(2)) + flushed_variance;
            bias += flushed_bias;
            drift += (roundings + 2.0) * U_F16 * magnitude;
        }
        if shortcuts.bf16_operands {
            variance += (weights + values) * rounding_variance(U_BF16) * self.energy;
            drift += (weights + values) * U_BF16 * magnitude;
        }
        if shortcuts.f16_accumulator {
            let (noise, stall) = sum.rounding(U_F16);
            // Among the subnormals a sum is rounded in steps of 2^-24, however small it is.
            variance += noise + query.visible * (U_F32 / query.divisor.max(1.0)).powi(2) / 12.0;
            bias += stall + query.creep * (magnitude + 2.0 * self.energy.sqrt());
        }
        Allowance { sigma: variance.sqrt(), bias, drift }
    }
}
