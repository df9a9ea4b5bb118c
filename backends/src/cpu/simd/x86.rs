//! AVX2 with FMA, and AVX-512.
//!
//! In every method the caller vouches for the processor's features, and a pointer comes from a slice that has just
//! been cut to the length of the access.
#![allow(clippy::undocumented_unsafe_blocks, reason = "the one reason is stated above")]

use std::arch::x86_64::*;

use super::{Kernels, Vector, kernels};

pub(super) const AVX2: Kernels = kernels!(__m256, #[target_feature(enable = "avx2,fma")]);
pub(super) const AVX512: Kernels = kernels!(__m512, #[target_feature(enable = "avx512f")]);

impl Vector for __m256 {
    const LANES: usize = 8;

    #[inline(always)]
    unsafe fn splat(value: f32) -> Self {
        unsafe { _mm256_set1_ps(value) }
    }

    #[inline(always)]
    unsafe fn load(values: &[f32]) -> Self {
        unsafe { _mm256_loadu_ps(values[..8].as_ptr()) }
    }

    #[inline(always)]
    unsafe fn load_codes(codes: &[i8]) -> Self {
        unsafe { _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64(codes[..8].as_ptr().cast()))) }
    }

    #[inline(always)]
    unsafe fn store(self, out: &mut [f32]) {
        unsafe { _mm256_storeu_ps(out[..8].as_mut_ptr(), self) }
    }

    #[inline(always)]
    unsafe fn mul(self, other: Self) -> Self {
        unsafe { _mm256_mul_ps(self, other) }
    }

    #[inline(always)]
    unsafe fn mul_add(self, factor: Self, addend: Self) -> Self {
        unsafe { _mm256_fmadd_ps(self, factor, addend) }
    }

    #[inline(always)]
    unsafe fn sum(self) -> f32 {
        unsafe {
            let four = _mm_add_ps(_mm256_castps256_ps128(self), _mm256_extractf128_ps::<1>(self));
            let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
        }
    }
}

impl Vector for __m512 {
    const LANES: usize = 16;

    #[inline(always)]
    unsafe fn splat(value: f32) -> Self {
        unsafe { _mm512_set1_ps(value) }
    }

    #[inline(always)]
    unsafe fn load(values: &[f32]) -> Self {
        unsafe { _mm512_loadu_ps(values[..16].as_ptr()) }
    }

    #[inline(always)]
    unsafe fn load_codes(codes: &[i8]) -> Self {
        unsafe { _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128(codes[..16].as_ptr().cast()))) }
    }

    #[inline(always)]
    unsafe fn store(self, out: &mut [f32]) {
        unsafe { _mm512_storeu_ps(out[..16].as_mut_ptr(), self) }
    }

    #[inline(always)]
    unsafe fn mul(self, other: Self) -> Self {
        unsafe { _mm512_mul_ps(self, other) }
    }

    #[inline(always)]
    unsafe fn mul_add(self, factor: Self, addend: Self) -> Self {
        unsafe { _mm512_fmadd_ps(self, factor, addend) }
    }

    #[inline(always)]
    unsafe fn sum(self) -> f32 {
        unsafe { _mm512_reduce_add_ps(self) }
    }
}
