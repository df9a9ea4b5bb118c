//! Functions and measurements with no branch, so that loops over them are vectorized.

use super::{LANES, Lanes, joined};
use crate::precision::{F16_MIN_NORMAL, fits_bf16, mul_mat::Operand};

const FRACTION: u64 = (1 << 52) - 1;

/// The larger, or the first if the second is NaN.
#[inline(always)]
pub(crate) fn larger(first: f64, second: f64) -> f64 {
    if second > first { second } else { first }
}

/// The power of two that brings squares of values up to `largest` within the range of f32.
#[inline(always)]
pub(crate) fn scale_for(largest: f64) -> f64 {
    let power = f64::from_bits(largest.to_bits() & !FRACTION);
    if power > 0.0 && power.is_finite() { power * power } else { 1.0 }
}

/// A square that has been scaled, in f32. One that is too small for its product with another to be normal is raised, to
/// 2^-60 of the largest: far less than any limit can tell, and on the side of not accusing.
#[inline(always)]
pub(crate) fn square(scaled: f64) -> f32 {
    const FLOOR: f64 = 1.0 / (1u64 << 60) as f64;
    (if (scaled < FLOOR) & (scaled > 0.0) { FLOOR } else { scaled }) as f32
}

/// `e^x` for `x` up to 0, within 1e-15 of it. It is 0 where it would be subnormal.
#[inline(always)]
pub(crate) fn exp(x: f64) -> f64 {
    // Adding this leaves the nearest integer in the lowest bits.
    const SHIFT: f64 = (3u64 << 51) as f64;
    // ln 2 in two parts, the first so short that its multiples are exact.
    const LN_2: [f64; 2] = [f64::from_bits(0x3FE6_2E42_FEE0_0000), f64::from_bits(0x3DEA_39EF_3579_3C76)];
    const TAYLOR: [f64; 13] = {
        let (mut terms, mut power) = ([1.0; 13], 1);
        while power < terms.len() {
            terms[power] = terms[power - 1] / power as f64;
            power += 1;
        }
        terms
    };
    let shifted = x * std::f64::consts::LOG2_E + SHIFT;
    let rest = x - (shifted - SHIFT) * LN_2[0] - (shifted - SHIFT) * LN_2[1];
    // Even and odd powers apart, which halves the chain.
    let (square, mut even, mut odd) = (rest * rest, TAYLOR[12], TAYLOR[11]);
    for pair in (1..6).rev() {
        (even, odd) = (even * square + TAYLOR[2 * pair], odd * square + TAYLOR[2 * pair - 1]);
    }
    let power = f64::from_bits(shifted.to_bits().wrapping_add(1023) << 52);
    if x < -708.0 { 0.0 } else { (1.0 + (even * square + odd * rest)) * power }
}

/// Gathers an [`Operand`]'s facts, in each lane apart. It uses `min` and `max` because a comparison with a field
/// compiles to a masked store, which is slow on AMD processors.
#[derive(Clone, Copy)]
pub(crate) struct Gauge {
    largest: Lanes,
    energy: Lanes,
    subnormal: Lanes,
    grain: Lanes,
    /// The fraction bits that any value uses.
    used: Lanes<u64>,
}

impl Gauge {
    #[inline(always)]
    pub fn new() -> Gauge {
        let zeros = [0.0; LANES];
        let grain = [f64::from_bits(2046 << 52); LANES];
        Gauge { largest: zeros, energy: zeros, subnormal: zeros, grain, used: [0; LANES] }
    }

    /// For values that a kernel may form from the others, which count only for the grain.
    #[inline(always)]
    pub fn refine(&mut self, values: &Lanes) {
        for (grain, value) in self.grain.iter_mut().zip(values) {
            let (size, bits) = (value.abs(), value.abs().to_bits());
            let without_lowest = if bits & FRACTION == 0 { 0.0 } else { f64::from_bits(bits & bits.wrapping_sub(1)) };
            let lowest = size - without_lowest;
            *grain = grain.min(if lowest > 0.0 { lowest } else { f64::INFINITY });
        }
    }

    #[inline(always)]
    pub fn add(&mut self, values: &Lanes) {
        self.refine(values);
        self.add_without_grain(values);
    }

    /// Whether the grain is already too fine for f16, which is all that is asked of a weight's.
    #[inline(always)]
    pub fn is_fine(&self) -> bool {
        self.grain.iter().any(|grain| *grain < F16_MIN_NORMAL)
    }

    #[inline(always)]
    pub fn add_without_grain(&mut self, values: &Lanes) {
        for (lane, value) in values.iter().enumerate() {
            let size = value.abs();
            self.largest[lane] = self.largest[lane].max(size);
            self.energy[lane] += size * size;
            self.subnormal[lane] += if size < F16_MIN_NORMAL { size } else { 0.0 };
            self.used[lane] |= size.to_bits();
        }
    }

    #[inline(always)]
    pub fn lane(&self, lane: usize) -> Operand {
        Operand {
            largest: self.largest[lane],
            grain: self.grain[lane],
            fits_bf16: fits_bf16(f64::from_bits(self.used[lane])),
            subnormal: self.subnormal[lane],
            energy: self.energy[lane],
        }
    }

    /// The facts of all lanes together.
    #[inline(always)]
    pub fn total(self) -> Operand {
        Operand {
            largest: joined(self.largest, larger),
            grain: joined(self.grain, |a, b| if b < a { b } else { a }),
            fits_bf16: fits_bf16(f64::from_bits(joined(self.used, |a, b| a | b))),
            subnormal: joined(self.subnormal, |a, b| a + b),
            energy: joined(self.energy, |a, b| a + b),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exp_agrees_with_the_maths_library() {
        for x in (0..100_000).map(|step| -f64::from(step) * 0.007_071) {
            assert!((exp(x) / x.exp() - 1.0).abs() < 1e-15, "{x}");
        }
        assert_eq!([exp(0.0), exp(-1e9), exp(f64::NEG_INFINITY)], [1.0, 0.0, 0.0]);
        assert!(exp(f64::NAN).is_nan());
    }

    #[test]
    fn the_grain_is_the_lowest_bit_of_any_value() {
        let mut gauge = Gauge::new();
        gauge.add(&std::array::from_fn(|lane| [0.0, -6.0, 0.5, 1.375][lane % 4]));
        assert_eq!([1, 2, 3].map(|lane| gauge.lane(lane).grain), [2.0, 0.5, 0.125]);
        let total = gauge.total();
        assert_eq!((total.grain, total.largest, total.fits_bf16), (0.125, 6.0, true));
    }
}
