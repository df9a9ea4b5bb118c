//! NEON. A vector is four registers.
//!
//! Stable Rust has no intrinsic for `sdot`, so integer dots are widening products and pairwise sums, which every
//! 64-bit Arm processor has.

use std::{arch::aarch64::*, mem::transmute};

use half::f16;

use super::{LANES, Lanes, Simd, intrinsics};

type Floats = [float32x4_t; 4];
type Ints = [int32x4_t; 4];
type Bytes = [int8x16_t; 4];

#[derive(Clone, Copy)]
pub struct Neon(());

impl Neon {
    pub fn detect() -> Option<Neon> {
        std::arch::is_aarch64_feature_detected!("neon").then_some(Neon(()))
    }
}

/// Evaluates an expression for each register, with the named vectors standing for that register of theirs.
macro_rules! each {
    ($($vector:ident),* => $register:expr) => {[
        { $(let $vector = $vector[0];)* $register },
        { $(let $vector = $vector[1];)* $register },
        { $(let $vector = $vector[2];)* $register },
        { $(let $vector = $vector[3];)* $register },
    ]};
}

impl Simd for Neon {
    type Floats = Floats;
    type Ints = Ints;
    type Bytes = Bytes;

    /// NEON is part of the baseline of every target that has `std`.
    fn enter<R>(self, body: impl FnOnce() -> R) -> R {
        body()
    }

    intrinsics! {
        fn splat(self, value: f32) -> Floats { [vdupq_n_f32(value); 4] }
        fn splat_half(self, bits: u16) -> Floats { self.splat(f16::from_bits(bits).to_f32()) }
        fn load(self, values: &Lanes) -> Floats { transmute::<Lanes, Floats>(*values) }
        fn widen(self, codes: &[i8; LANES]) -> Floats {
            let codes = vld1q_s8(codes.as_ptr());
            let (low, high) = (vmovl_s8(vget_low_s8(codes)), vmovl_high_s8(codes));
            let fours = [vget_low_s16(low), vget_high_s16(low), vget_low_s16(high), vget_high_s16(high)];
            self.to_floats(each!(fours => vmovl_s16(fours)))
        }
        fn quarters(self, values: &[f32; 4]) -> Floats { each!(values => vdupq_n_f32(values)) }
        fn halves(self, low: Floats, high: Floats) -> Floats { [low[0], low[1], high[2], high[3]] }
        fn lanes(self, a: Floats) -> Lanes { transmute::<Floats, Lanes>(a) }
        fn add(self, a: Floats, b: Floats) -> Floats { each!(a, b => vaddq_f32(a, b)) }
        fn mul(self, a: Floats, b: Floats) -> Floats { each!(a, b => vmulq_f32(a, b)) }
        fn div(self, a: Floats, b: Floats) -> Floats { each!(a, b => vdivq_f32(a, b)) }
        fn mul_add(self, a: Floats, b: Floats, c: Floats) -> Floats { each!(a, b, c => vfmaq_f32(c, a, b)) }
        fn max(self, a: Floats, b: Floats) -> Floats { each!(a, b => vmaxq_f32(a, b)) }
        fn min(self, a: Floats, b: Floats) -> Floats { each!(a, b => vminq_f32(a, b)) }
        fn low_bits_as_exponent(self, a: Floats) -> Floats {
            each!(a => vreinterpretq_f32_u32(vshlq_n_u32::<23>(vreinterpretq_u32_f32(a))))
        }
        fn sum(self, a: Floats) -> f32 { vaddvq_f32(vaddq_f32(vaddq_f32(a[0], a[1]), vaddq_f32(a[2], a[3]))) }

        fn load_bytes(self, codes: &[i8; 64]) -> Bytes { transmute::<[i8; 64], Bytes>(*codes) }
        fn join(self, low: &[u8; 32], high: &[u8; 32]) -> Bytes { transmute::<[[u8; 32]; 2], Bytes>([*low, *high]) }
        fn nibbles(self, bytes: &[u8; 32]) -> Bytes {
            let (first, second) = (vld1q_u8(bytes.as_ptr()), vld1q_u8(bytes[16..].as_ptr()));
            let shifted = [first, second, vshrq_n_u8::<4>(first), vshrq_n_u8::<4>(second)];
            each!(shifted => vreinterpretq_s8_u8(vandq_u8(shifted, vdupq_n_u8(15))))
        }
        fn repeat(self, quad: i32) -> Bytes { [vreinterpretq_s8_s32(vdupq_n_s32(quad)); 4] }
        fn zeros(self) -> Ints { [vdupq_n_s32(0); 4] }
        fn dot(self, sums: Ints, w: Bytes, x: Bytes) -> Ints {
            each!(sums, w, x => {
                vpadalq_s16(sums, vpaddq_s16(vmull_s8(vget_low_s8(w), vget_low_s8(x)), vmull_high_s8(w, x)))
            })
        }
        fn to_floats(self, a: Ints) -> Floats { each!(a => vcvtq_f32_s32(a)) }
    }
}
