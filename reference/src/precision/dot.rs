//! Sums of products outside `mul_mat`: convolutions, and attention's indexer. Backends give them to the same hardware.

use super::{Bounded, ELEMENT_SIGMAS, F16_MIN_NORMAL, Shortcuts, Sum, U_F16, U_F32, exact, rounding_variance};

/// A sum of products, with what its limit needs to know of the terms.
#[derive(Default)]
pub(crate) struct Dot {
    pub terms: f64,
    pub value: f64,
    /// The same sum in f32, one term after another.
    pub in_f32: f32,
    pub magnitude: f64,
    /// The sum of the terms' squares. This and the next are read only for shortcuts in f16.
    pub energy: f64,
    /// The magnitudes of the terms that have a factor which [may be flushed](may_be_flushed).
    pub flushed: f64,
}

/// Whether a factor is below the normal range of f16.
#[inline(always)]
pub(crate) fn may_be_flushed(factor: f64) -> bool {
    factor.abs() < F16_MIN_NORMAL
}

impl Dot {
    /// In f32 it is any sum of rounded products. With operands in f16, each term has two roundings of random sign, or two
    /// truncations that shrink the whole by up to 4 u; and an operand below the normal range may be lost. An accumulator
    /// in f16 loses what [`Sum::rounding`] says.
    #[inline(always)]
    pub fn bounded(self, shortcuts: Shortcuts) -> Bounded {
        let Dot { terms, value, in_f32, magnitude, energy, flushed } = self;
        // Each term has one rounding, and those of decoding a quantized operand.
        let mut sum = exact(value).widened(8.0 * U_F32 * magnitude).summed(terms, magnitude, in_f32);
        if shortcuts.f16_operands {
            let noise = (2.0 * rounding_variance(U_F16) * energy).sqrt();
            sum = sum.widened(ELEMENT_SIGMAS * noise + 4.0 * U_F16 * value.abs() + flushed);
        }
        if shortcuts.f16_accumulator {
            let (variance, bias) = Sum { terms, value, energy }.rounding(U_F16);
            sum = sum.widened(ELEMENT_SIGMAS * variance.sqrt() + bias);
        }
        sum
    }
}

/// The sum of the products of some pairs.
pub(crate) fn dot(pairs: impl Iterator<Item = (f64, f64)>, shortcuts: Shortcuts) -> Bounded {
    let mut sum = Dot::default();
    for (a, b) in pairs {
        let term = a * b;
        sum.terms += 1.0;
        sum.value += term;
        sum.in_f32 += term as f32;
        sum.magnitude += term.abs();
        sum.energy += term * term;
        sum.flushed += if may_be_flushed(a) || may_be_flushed(b) { term.abs() } else { 0.0 };
    }
    sum.bounded(shortcuts)
}
