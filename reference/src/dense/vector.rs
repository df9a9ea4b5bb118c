//! The registers that products are summed in. Left to itself, the compiler vectorizes that loop along the wrong axis.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;
use std::ops::{Add, Mul};

/// `LEN` values of `T`, and nothing else.
pub(crate) trait Vector<T>: Copy {
    const LEN: usize = size_of::<Self>() / size_of::<T>();

    /// Adds this vector times a factor to a sum.
    ///
    /// # Safety
    /// The processor must have such vectors.
    unsafe fn add_times(self, factor: T, sum: Self) -> Self;
}

/// Asks for the cache line at any address.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
pub(super) fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every such processor has the instruction, and it cannot fault.
    unsafe {
        _mm_prefetch::<_MM_HINT_T1>(address.cast())
    };
}

/// Values are f64. The sums of squares that error models need, to a few digits, are f32.
pub(crate) trait Real: Copy + Default + Add<Output = Self> + Mul<Output = Self> {
    type Avx2: Vector<Self>;
    type Avx512: Vector<Self>;
}

impl<T: Real> Vector<T> for [T; 4] {
    #[inline(always)]
    unsafe fn add_times(self, factor: T, sum: Self) -> Self {
        [self[0] * factor + sum[0], self[1] * factor + sum[1], self[2] * factor + sum[2], self[3] * factor + sum[3]]
    }
}

macro_rules! real {
    ($real:ty { $($width:ident: $vector:ty, $splat:ident, $fused:ident;)* }) => {
        impl Real for $real {
            $(
                #[cfg(target_arch = "x86_64")]
                type $width = $vector;
                #[cfg(not(target_arch = "x86_64"))]
                type $width = [$real; 4];
            )*
        }
        $(
            #[cfg(target_arch = "x86_64")]
            impl Vector<$real> for $vector {
                #[inline(always)]
                unsafe fn add_times(self, factor: $real, sum: Self) -> Self {
                    // SAFETY: as the caller vouches.
                    unsafe { $fused(self, $splat(factor), sum) }
                }
            }
        )*
    };
}

real!(f64 {
    Avx2: __m256d, _mm256_set1_pd, _mm256_fmadd_pd;
    Avx512: __m512d, _mm512_set1_pd, _mm512_fmadd_pd;
});
real!(f32 {
    Avx2: __m256, _mm256_set1_ps, _mm256_fmadd_ps;
    Avx512: __m512, _mm512_set1_ps, _mm512_fmadd_ps;
});
