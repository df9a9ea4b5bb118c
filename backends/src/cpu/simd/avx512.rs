//! AVX-512, with and without the integer dot products of VNNI.

use std::{arch::x86_64::*, mem::transmute};

use super::{LANES, Lanes, Simd, intrinsics};

#[derive(Clone, Copy)]
pub struct Avx512<const VNNI: bool>(());

impl<const VNNI: bool> Avx512<VNNI> {
    pub fn detect() -> Option<Self> {
        let has_base = is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("avx512bw");
        (has_base && (!VNNI || is_x86_feature_detected!("avx512vnni"))).then_some(Avx512(()))
    }
}

#[target_feature(enable = "avx512f,avx512bw")]
fn enter<R>(body: impl FnOnce() -> R) -> R {
    body()
}

#[target_feature(enable = "avx512f,avx512bw,avx512vnni")]
fn enter_vnni<R>(body: impl FnOnce() -> R) -> R {
    body()
}

impl<const VNNI: bool> Simd for Avx512<VNNI> {
    type Floats = __m512;
    type Ints = __m512i;
    type Bytes = __m512i;

    const ROOMY: bool = true;

    fn enter<R>(self, body: impl FnOnce() -> R) -> R {
        // SAFETY: `detect` found the features.
        unsafe { if VNNI { enter_vnni(body) } else { enter(body) } }
    }

    intrinsics! {
        fn splat(self, value: f32) -> __m512 { _mm512_set1_ps(value) }
        fn splat_half(self, bits: u16) -> __m512 { _mm512_cvtph_ps(_mm256_set1_epi16(bits as i16)) }
        fn load(self, values: &Lanes) -> __m512 { _mm512_loadu_ps(values.as_ptr()) }
        fn widen(self, codes: &[i8; LANES]) -> __m512 {
            _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128(codes.as_ptr().cast())))
        }
        fn quarters(self, values: &[f32; 4]) -> __m512 {
            let order = _mm512_setr_epi32(0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3);
            _mm512_permutexvar_ps(order, _mm512_castps128_ps512(_mm_loadu_ps(values.as_ptr())))
        }
        fn halves(self, low: __m512, high: __m512) -> __m512 { _mm512_mask_blend_ps(0xFF00, low, high) }
        fn lanes(self, a: __m512) -> Lanes { transmute::<__m512, Lanes>(a) }
        fn add(self, a: __m512, b: __m512) -> __m512 { _mm512_add_ps(a, b) }
        fn mul(self, a: __m512, b: __m512) -> __m512 { _mm512_mul_ps(a, b) }
        fn div(self, a: __m512, b: __m512) -> __m512 { _mm512_div_ps(a, b) }
        fn mul_add(self, a: __m512, b: __m512, c: __m512) -> __m512 { _mm512_fmadd_ps(a, b, c) }
        fn max(self, a: __m512, b: __m512) -> __m512 { _mm512_max_ps(a, b) }
        fn min(self, a: __m512, b: __m512) -> __m512 { _mm512_min_ps(a, b) }
        fn low_bits_as_exponent(self, a: __m512) -> __m512 {
            _mm512_castsi512_ps(_mm512_slli_epi32::<23>(_mm512_castps_si512(a)))
        }
        fn sum(self, a: __m512) -> f32 { _mm512_reduce_add_ps(a) }

        fn prefetch(self, bytes: &[u8], distance: usize) {
            _mm_prefetch::<_MM_HINT_T0>(bytes.as_ptr().wrapping_add(distance).cast())
        }
        fn load_bytes(self, codes: &[i8; 64]) -> __m512i { _mm512_loadu_si512(codes.as_ptr().cast()) }
        fn join(self, low: &[u8; 32], high: &[u8; 32]) -> __m512i {
            let low = _mm512_castsi256_si512(_mm256_loadu_si256(low.as_ptr().cast()));
            _mm512_inserti64x4::<1>(low, _mm256_loadu_si256(high.as_ptr().cast()))
        }
        fn nibbles(self, bytes: &[u8; 32]) -> __m512i {
            let twice = _mm512_broadcast_i64x4(_mm256_loadu_si256(bytes.as_ptr().cast()));
            _mm512_and_si512(_mm512_srlv_epi64(twice, _mm512_setr_epi64(0, 0, 0, 0, 4, 4, 4, 4)), _mm512_set1_epi8(15))
        }
        fn repeat(self, quad: i32) -> __m512i { _mm512_set1_epi32(quad) }
        fn zeros(self) -> __m512i { _mm512_setzero_si512() }
        fn dot(self, sums: __m512i, w: __m512i, x: __m512i) -> __m512i {
            // The sign moves from `w` to `x`, and not the other way, because -128 has no negation.
            let x = _mm512_mask_sub_epi8(x, _mm512_movepi8_mask(w), self.zeros(), x);
            self.dot_unsigned(sums, _mm512_abs_epi8(w), x)
        }
        fn dot_unsigned(self, sums: __m512i, w: __m512i, x: __m512i) -> __m512i {
            match VNNI {
                true => _mm512_dpbusd_epi32(sums, w, x),
                false => _mm512_add_epi32(sums, _mm512_madd_epi16(_mm512_maddubs_epi16(w, x), _mm512_set1_epi16(1))),
            }
        }
        fn to_floats(self, a: __m512i) -> __m512 { _mm512_cvtepi32_ps(a) }
    }
}
