//! Plain arrays, for any processor. The compiler vectorizes them with whatever the baseline has.

use std::array::from_fn;

use super::{Kernels, Vector, kernels};

pub(super) const KERNELS: Kernels = kernels!([f32; 8]);

impl Vector for [f32; 8] {
    const LANES: usize = 8;

    #[inline(always)]
    unsafe fn splat(value: f32) -> Self {
        [value; 8]
    }

    #[inline(always)]
    unsafe fn load(values: &[f32]) -> Self {
        *values.first_chunk().expect("a whole vector")
    }

    #[inline(always)]
    unsafe fn load_codes(codes: &[i8]) -> Self {
        from_fn(|lane| codes[lane].into())
    }

    #[inline(always)]
    unsafe fn store(self, out: &mut [f32]) {
        out[..8].copy_from_slice(&self);
    }

    #[inline(always)]
    unsafe fn mul(self, other: Self) -> Self {
        from_fn(|lane| self[lane] * other[lane])
    }

    #[inline(always)]
    unsafe fn mul_add(self, factor: Self, addend: Self) -> Self {
        from_fn(|lane| self[lane] * factor[lane] + addend[lane])
    }

    #[inline(always)]
    unsafe fn sum(self) -> f32 {
        self.iter().sum()
    }
}
