//! Every limit that the judge applies, each beside its derivation.
//!
//! This file has what all ops share. An op's error model is in the file of its name, and turns facts that the
//! reference measured on the data into an [`Allowance`] for each output value. Ops whose contract is plain f32
//! need none: they are written in [`Bounded`] arithmetic, which carries its own limits.

mod bounded;
pub mod chance;
pub(crate) mod dot;
mod estimate;
pub(crate) mod exp;
pub(crate) mod flash_attn;
pub(crate) mod gdn;
pub(crate) mod glu;
pub(crate) mod light;
pub(crate) mod moe_ffn;
pub(crate) mod mul_mat;
pub(crate) mod recurrence;
pub(crate) mod resample;
pub(crate) mod screen;
pub(crate) mod ssm_scan;
pub(crate) mod storage;
pub mod unwatched;

use std::{fmt, str::FromStr};

pub(crate) use bounded::{Bounded, exact};
use conform_ops::UnknownName;
pub(crate) use estimate::Estimate;

/// Unit roundoffs: rounding to nearest changes a value by at most this share of it, truncation by twice as much.
pub(crate) const U_F32: f64 = 1.0 / (1u64 << 24) as f64;
/// Also that of TF32.
pub(crate) const U_F16: f64 = 1.0 / (1u64 << 11) as f64;
pub(crate) const U_BF16: f64 = 1.0 / (1u64 << 8) as f64;

/// The largest finite f16.
pub const F16_MAX: f64 = 65504.0;
/// Below this an f16 loses bits, and hardware that flushes subnormals loses it all.
pub(crate) const F16_MIN_NORMAL: f64 = 1.0 / (1u64 << 14) as f64;

/// `exp(-80)`, rounded up: the share of the largest weight that a softmax may give to any key, a hidden one too.
///
/// An f32 `exp` underflows at -87, and a fast one is not defined beyond that. So kernels hold its argument at -80.
pub(crate) const LEAST_WEIGHT: f64 = 1.81e-35;

/// Whether a value has at most 8 significant bits, as a bf16 does.
pub(crate) fn fits_bf16(value: f64) -> bool {
    value.to_bits().trailing_zeros() >= 52 - 7
}

/// The variance that one rounding adds, over the square of the value. The error is uniform within an ulp, which is
/// at most `2u` of the value, and `(2u)² / 12 = u² / 3`. Truncation has the same variance, and a bias besides.
pub(crate) const fn rounding_variance(unit: f64) -> f64 {
    unit * unit / 3.0
}

/// Standard deviations that one value may be off.
///
/// A Gaussian passes 8 once in 10^15. The heaviest tail among legitimate errors is that of a sequential accumulator,
/// whose variance itself depends on how far the partial sums wander: it falls as `exp(-3z)` in units of the modelled
/// deviation, which is 4e-11 here. A `standard` run judges about 10^7 values on each target.
pub(crate) const ELEMENT_SIGMAS: f64 = 8.0;

/// The RMS, in standard deviations, that a pool of `count` values may reach.
///
/// For independent Gaussians it exceeds `1 + t / sqrt(count)` with a probability under `exp(-t² / 2)`. Errors in a
/// pool are not quite independent, since they share operands, and one shared rounding can sit at its worst, `sqrt(3)`
/// deviations, in all of them; others always take a part of the variance, hence 1.5. One value gets the element limit.
pub(crate) fn pool_sigmas(count: usize) -> f64 {
    1.5 + (ELEMENT_SIGMAS - 1.5) / (count as f64).sqrt()
}

/// The RMS up to which errors look like those of a class, which only chooses the name that a pass gets. The models
/// take every rounding at its worst mantissa, so real errors come to about 0.7 of them.
pub(crate) fn typical_sigmas(count: usize) -> f64 {
    1.0 + 2.0 / (count as f64).sqrt()
}

/// The side of the square tiles over which errors are pooled: the smallest that tensor cores and SIMD kernels use.
pub(crate) const TILE: usize = 16;

/// The RMS error, over the scale of `count` outputs, beyond which a result is lost whatever explains it.
///
/// The worst that ordinary rounding does is one outlier setting the step for 256 activations of 8 bits:
/// `sqrt(256 / 12) / 127`, or 3.6%. The limit is 5%, widened by what a sample of `count` values can add.
pub(crate) fn loss_limit(count: usize) -> f64 {
    0.05 * (1.0 + 4.0 / (count as f64).sqrt())
}

/// The shortcuts that a kernel takes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Shortcuts {
    pub f16_operands: bool,
    pub bf16_operands: bool,
    /// cuBLAS returns the product of bf16 operands in bf16. Granted only to an answer made of bf16 values.
    pub bf16_output: bool,
    pub q8_activations: bool,
    pub fp4_activations: bool,
    pub f16_accumulator: bool,
}

/// A sum of `terms` non-zero terms, whose squares add up to `energy`.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Sum {
    pub terms: f64,
    pub value: f64,
    pub energy: f64,
}

impl Sum {
    /// What an accumulator with this unit roundoff may lose: variance, and bias.
    ///
    /// Each addition rounds a partial sum. Added in order, the noisiest way, their squares average `y² / 3 + E / 6`
    /// for even terms and `y²` after an early outlier; `(y² + E) / 2` covers both. Terms of one sign make roundings
    /// lean one way, so on the part of `y` that random signs cannot explain the worst case holds: each addition loses
    /// `u` of a sum that averages half the result.
    #[inline(always)]
    pub fn rounding(self, unit: f64) -> (f64, f64) {
        let variance = rounding_variance(unit) * self.terms * (self.value.powi(2) + self.energy) / 2.0;
        let coherent = (self.value.abs() - 6.0 * self.energy.sqrt()).max(0.0);
        (variance, (unit * self.terms / 2.0).min(1.0) * coherent)
    }
}

/// What legitimate arithmetic may do to one output value.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Allowance {
    /// The standard deviation of the part that is as likely to be up as down.
    pub sigma: f64,
    /// A bound on the part that is not.
    pub bias: f64,
    /// A bound on what is added if the hardware truncates where others round.
    pub drift: f64,
}

impl Allowance {
    /// No limit at all.
    pub const EXCUSED: Allowance = Allowance { sigma: 0.0, bias: f64::INFINITY, drift: 0.0 };

    /// A hard bound.
    pub fn bound(bias: f64) -> Allowance {
        Allowance { bias, ..Allowance::default() }
    }

    /// The largest error of one value. A result may always be flushed to zero if it is an f32 subnormal.
    pub fn limit(&self) -> f64 {
        ELEMENT_SIGMAS * self.sigma + self.bias + self.drift + f64::from(f32::MIN_POSITIVE)
    }
}

/// The arithmetic that an answer's errors are consistent with, from the most precise to the least.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Class {
    /// f32 throughout.
    F32,
    /// Operands rounded to 11 bits: f16 or TF32.
    F16Operands,
    /// Operands rounded to 8 bits.
    Bf16Operands,
    /// Activations quantized to 8-bit integers.
    Q8Activations,
    /// Sums kept in f16.
    F16Accumulator,
    /// Activations quantized to 4-bit floats.
    Fp4Activations,
}

impl Class {
    /// The class that rules nothing out.
    pub const LOOSEST: Class = Class::Fp4Activations;

    const ALL: [Class; 6] = [
        Class::F32,
        Class::F16Operands,
        Class::Bf16Operands,
        Class::Q8Activations,
        Class::F16Accumulator,
        Class::Fp4Activations,
    ];
}

impl FromStr for Class {
    type Err = UnknownName;

    fn from_str(name: &str) -> Result<Class, UnknownName> {
        let found = Class::ALL.into_iter().find(|class| class.to_string().eq_ignore_ascii_case(name));
        found.ok_or_else(|| UnknownName::new("precision class", name, Class::ALL))
    }
}

impl fmt::Display for Class {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Class::F32 => "f32",
            Class::F16Operands => "f16-operands",
            Class::Bf16Operands => "bf16-operands",
            Class::Q8Activations => "q8-activations",
            Class::F16Accumulator => "f16-accumulator",
            Class::Fp4Activations => "fp4-activations",
        })
    }
}
