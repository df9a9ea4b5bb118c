//! AVX2 with FMA and F16C. A vector is two registers.

use std::{arch::x86_64::*, mem::transmute};

use super::{LANES, Lanes, Simd, intrinsics};

type Floats = [__m256; 2];
type Ints = [__m256i; 2];

#[derive(Clone, Copy)]
pub struct Avx2(());

impl Avx2 {
    pub fn detect() -> Option<Avx2> {
        let has_floats = is_x86_feature_detected!("fma") && is_x86_feature_detected!("f16c");
        (has_floats && is_x86_feature_detected!("avx2")).then_some(Avx2(()))
    }
}

#[target_feature(enable = "avx2,fma,f16c")]
fn enter<R>(body: impl FnOnce() -> R) -> R {
    body()
}

/// Evaluates an expression for each register, with the named vectors standing for that register of theirs.
macro_rules! each {
    ($($vector:ident),* => $register:expr) => {
        [{ $(let $vector = $vector[0];)* $register }, { $(let $vector = $vector[1];)* $register }]
    };
}

impl Simd for Avx2 {
    type Floats = Floats;
    type Ints = Ints;
    type Bytes = Ints;

    fn enter<R>(self, body: impl FnOnce() -> R) -> R {
        // SAFETY: `detect` found the features.
        unsafe { enter(body) }
    }

    intrinsics! {
        fn splat(self, value: f32) -> Floats { [_mm256_set1_ps(value); 2] }
        fn splat_half(self, bits: u16) -> Floats { [_mm256_cvtph_ps(_mm_set1_epi16(bits as i16)); 2] }
        fn load(self, values: &Lanes) -> Floats { transmute::<Lanes, Floats>(*values) }
        fn widen(self, codes: &[i8; LANES]) -> Floats {
            let eights = [&codes[..8], &codes[8..]];
            each!(eights => _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64(eights.as_ptr().cast()))))
        }
        fn quarters(self, values: &[f32; 4]) -> Floats {
            let pairs = [&values[..2], &values[2..]];
            each!(pairs => _mm256_blend_ps::<0xF0>(_mm256_set1_ps(pairs[0]), _mm256_set1_ps(pairs[1])))
        }
        fn halves(self, low: Floats, high: Floats) -> Floats { [low[0], high[1]] }
        fn lanes(self, a: Floats) -> Lanes { transmute::<Floats, Lanes>(a) }
        fn add(self, a: Floats, b: Floats) -> Floats { each!(a, b => _mm256_add_ps(a, b)) }
        fn mul(self, a: Floats, b: Floats) -> Floats { each!(a, b => _mm256_mul_ps(a, b)) }
        fn div(self, a: Floats, b: Floats) -> Floats { each!(a, b => _mm256_div_ps(a, b)) }
        fn mul_add(self, a: Floats, b: Floats, c: Floats) -> Floats { each!(a, b, c => _mm256_fmadd_ps(a, b, c)) }
        fn max(self, a: Floats, b: Floats) -> Floats { each!(a, b => _mm256_max_ps(a, b)) }
        fn min(self, a: Floats, b: Floats) -> Floats { each!(a, b => _mm256_min_ps(a, b)) }
        fn low_bits_as_exponent(self, a: Floats) -> Floats {
            each!(a => _mm256_castsi256_ps(_mm256_slli_epi32::<23>(_mm256_castps_si256(a))))
        }
        fn sum(self, a: Floats) -> f32 {
            let eight = _mm256_add_ps(a[0], a[1]);
            let four = _mm_add_ps(_mm256_castps256_ps128(eight), _mm256_extractf128_ps::<1>(eight));
            let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
        }

        fn prefetch(self, bytes: &[u8], distance: usize) {
            _mm_prefetch::<_MM_HINT_T0>(bytes.as_ptr().wrapping_add(distance).cast())
        }
        fn load_bytes(self, codes: &[i8; 64]) -> Ints { transmute::<[i8; 64], Ints>(*codes) }
        fn join(self, low: &[u8; 32], high: &[u8; 32]) -> Ints {
            [_mm256_loadu_si256(low.as_ptr().cast()), _mm256_loadu_si256(high.as_ptr().cast())]
        }
        fn nibbles(self, bytes: &[u8; 32]) -> Ints {
            let bytes = _mm256_loadu_si256(bytes.as_ptr().cast());
            let shifted = [bytes, _mm256_srli_epi16::<4>(bytes)];
            each!(shifted => _mm256_and_si256(shifted, _mm256_set1_epi8(15)))
        }
        fn repeat(self, quad: i32) -> Ints { [_mm256_set1_epi32(quad); 2] }
        fn zeros(self) -> Ints { [_mm256_setzero_si256(); 2] }
        fn dot(self, sums: Ints, w: Ints, x: Ints) -> Ints {
            // The sign moves from `w` to `x`, and not the other way, because -128 has no negation.
            self.dot_unsigned(sums, each!(w => _mm256_abs_epi8(w)), each!(w, x => _mm256_sign_epi8(x, w)))
        }
        fn dot_unsigned(self, sums: Ints, w: Ints, x: Ints) -> Ints {
            let ones = _mm256_set1_epi16(1);
            each!(sums, w, x => _mm256_add_epi32(sums, _mm256_madd_epi16(_mm256_maddubs_epi16(w, x), ones)))
        }
        fn to_floats(self, a: Ints) -> Floats { each!(a => _mm256_cvtepi32_ps(a)) }
    }
}
