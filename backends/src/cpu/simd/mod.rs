//! The inner loops, written once over a vector type and compiled for each SIMD level.

mod loops;
mod portable;
#[cfg(target_arch = "x86_64")]
mod x86;

use serde::{Deserialize, Serialize};

use super::unpack::Codes;

/// A set of vector instructions.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Level {
    Avx512,
    Avx2,
    Portable,
}

impl Level {
    pub(super) const ALL: [Level; 3] = [Level::Avx512, Level::Avx2, Level::Portable];

    pub(super) fn name(self) -> &'static str {
        match self {
            Level::Avx512 => "avx512",
            Level::Avx2 => "avx2",
            Level::Portable => "portable",
        }
    }

    /// The loops for this level, if the processor can run them. Nothing else hands out a [`Kernels`].
    pub(super) fn kernels(self) -> Option<Kernels> {
        match self {
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 if is_x86_feature_detected!("avx512f") => Some(x86::AVX512),
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") => Some(x86::AVX2),
            Level::Portable => Some(portable::KERNELS),
            _ => None,
        }
    }
}

/// A vector of floats.
///
/// # Safety
/// Every method needs the processor features of the implementing type. Slices are bounds-checked.
trait Vector: Copy {
    const LANES: usize;
    unsafe fn splat(value: f32) -> Self;
    unsafe fn load(values: &[f32]) -> Self;
    unsafe fn load_codes(codes: &[i8]) -> Self;
    unsafe fn store(self, out: &mut [f32]);
    unsafe fn mul(self, other: Self) -> Self;
    /// `self * factor + addend`.
    unsafe fn mul_add(self, factor: Self, addend: Self) -> Self;
    unsafe fn sum(self) -> f32;
}

/// One token of a DeltaNet head.
pub(super) struct DeltaToken<'a> {
    pub decay: &'a [f32],
    pub q: &'a [f32],
    pub k: &'a [f32],
    pub v: &'a [f32],
    pub beta: f32,
    pub scale: f32,
}

/// The loops of one level that this processor has.
pub(super) struct Kernels {
    expand: unsafe fn(&Codes, &mut [f32]),
    dots: unsafe fn(&[f32], &[f32], &mut [f32]),
    delta_rule: unsafe fn(&DeltaToken, &mut [f32], &mut [f32]),
}

impl Kernels {
    /// Turns codes into weights.
    pub fn expand(&self, codes: &Codes, out: &mut [f32]) {
        // SAFETY: `Level::kernels` checked the processor's features.
        unsafe { (self.expand)(codes, out) }
    }

    /// The dot product of `weights` with each row of `tokens`.
    pub fn dots(&self, weights: &[f32], tokens: &[f32], out: &mut [f32]) {
        // SAFETY: as above.
        unsafe { (self.dots)(weights, tokens, out) }
    }

    /// Advances a head's state by one token and reads its output.
    pub fn delta_rule(&self, token: &DeltaToken, state: &mut [f32], out: &mut [f32]) {
        // SAFETY: as above.
        unsafe { (self.delta_rule)(token, state, out) }
    }
}

/// The [`Kernels`] of a vector type, compiled under the given attributes.
macro_rules! kernels {
    ($vector:ty $(, #[$features:meta])?) => {{
        use $crate::cpu::{simd::{DeltaToken, Kernels, loops}, unpack::Codes};
        $(#[$features])?
        unsafe fn expand(codes: &Codes, out: &mut [f32]) {
            // SAFETY: the caller checked the features, here and below.
            unsafe { loops::expand::<$vector>(codes, out) }
        }
        $(#[$features])?
        unsafe fn dots(weights: &[f32], tokens: &[f32], out: &mut [f32]) {
            // SAFETY: see above.
            unsafe { loops::dots::<$vector>(weights, tokens, out) }
        }
        $(#[$features])?
        unsafe fn delta_rule(token: &DeltaToken, state: &mut [f32], out: &mut [f32]) {
            // SAFETY: see above.
            unsafe { loops::delta_rule::<$vector>(token, state, out) }
        }
        Kernels { expand, dots, delta_rule }
    }};
}
use kernels;
