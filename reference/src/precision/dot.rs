//! Sums of products outside `mul_mat`: convolutions, and attention's indexer. Backends give them to the same hardware.

use super::{Bounded, ELEMENT_SIGMAS, F16_MIN_NORMAL, Shortcuts, Sum, U_F16, U_F32, exact, rounding_variance};

/// `N` sums of products side by side, whose terms share their second factors.
pub(crate) struct Dots<const N: usize> {
    terms: f64,
    value: [f64; N],
    in_f32: [f32; N],
    /// The sums of the terms' magnitudes, and of their squares.
    magnitude: [f64; N],
    energy: [f64; N],
    /// The magnitudes of the terms that have a factor below the normal range of f16.
    flushed: [f64; N],
}

impl<const N: usize> Dots<N> {
    pub const EMPTY: Dots<N> = Dots {
        terms: 0.0,
        value: [0.0; N],
        in_f32: [0.0; N],
        magnitude: [0.0; N],
        energy: [0.0; N],
        flushed: [0.0; N],
    };

    #[inline(always)]
    pub fn add(&mut self, factors: &[f64; N], shared: f64) {
        self.terms += 1.0;
        for (lane, factor) in factors.iter().enumerate() {
            let term = factor * shared;
            let is_small = (factor.abs() < F16_MIN_NORMAL) | (shared.abs() < F16_MIN_NORMAL);
            self.value[lane] += term;
            self.in_f32[lane] += term as f32;
            self.magnitude[lane] += term.abs();
            self.energy[lane] += term * term;
            self.flushed[lane] += if is_small { term.abs() } else { 0.0 };
        }
    }

    /// One of the sums.
    ///
    /// In f32 it is any sum of rounded products. With operands in f16, each term has two roundings of random sign, or two
    /// truncations that shrink the whole by up to 4 u; and an operand below the normal range may be lost. An accumulator
    /// in f16 loses what [`Sum::rounding`] says.
    pub fn bounded(&self, lane: usize, shortcuts: Shortcuts) -> Bounded {
        let (value, magnitude, energy) = (self.value[lane], self.magnitude[lane], self.energy[lane]);
        // Each term has one rounding, and those of decoding a quantized operand.
        let total = exact(value).widened(8.0 * U_F32 * magnitude);
        let mut sum = total.summed(self.terms, magnitude, self.in_f32[lane]);
        if shortcuts.f16_operands {
            let noise = (2.0 * rounding_variance(U_F16) * energy).sqrt();
            sum = sum.widened(ELEMENT_SIGMAS * noise + 4.0 * U_F16 * value.abs() + self.flushed[lane]);
        }
        if shortcuts.f16_accumulator {
            let (variance, bias) = Sum { terms: self.terms, value, energy }.rounding(U_F16);
            sum = sum.widened(ELEMENT_SIGMAS * variance.sqrt() + bias);
        }
        sum
    }
}

/// The sum of the products of some pairs.
pub(crate) fn dot(pairs: impl Iterator<Item = (f64, f64)>, shortcuts: Shortcuts) -> Bounded {
    let mut sum = Dots::EMPTY;
    pairs.for_each(|(a, b)| sum.add(&[a], b));
    sum.bounded(0, shortcuts)
}
