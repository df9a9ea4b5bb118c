//! Loops along rows of floats.

use std::f32::consts::LOG2_E;

use super::{Simd, read, read_or, starts, write};

#[inline(always)]
pub(super) fn dot_floats<S: Simd>(s: S, a: &[f32], b: &[f32]) -> f32 {
    // Two sums take turns, so that neither waits for its last addition.
    let (mut sums, mut others) = (s.splat(0.0), s.splat(0.0));
    let b = &b[..a.len()];
    for at in starts(a.len()) {
        (sums, others) = (others, s.mul_add(read(s, a, at), read(s, b, at), sums));
    }
    s.sum(s.add(sums, others))
}

#[inline(always)]
pub(super) fn largest<S: Simd>(s: S, values: &[f32]) -> f32 {
    let mut largest = s.splat(f32::NEG_INFINITY);
    for at in starts(values.len()) {
        largest = s.max(largest, read_or(s, values, at, f32::NEG_INFINITY));
    }
    s.lanes(largest).into_iter().fold(f32::NEG_INFINITY, f32::max)
}

#[inline(always)]
pub(super) fn scale_into<S: Simd>(s: S, values: &[f32], factor: f32, out: &mut [f32]) {
    for at in starts(out.len()) {
        write(s, out, at, s.mul(read(s, values, at), s.splat(factor)));
    }
}

#[inline(always)]
pub(super) fn scale<S: Simd>(s: S, values: &mut [f32], factor: f32) {
    for at in starts(values.len()) {
        write(s, values, at, s.mul(read(s, values, at), s.splat(factor)));
    }
}

#[inline(always)]
pub(super) fn multiply<S: Simd>(s: S, values: &mut [f32], factors: &[f32]) {
    for at in starts(values.len()) {
        write(s, values, at, s.mul(read(s, values, at), read(s, factors, at)));
    }
}

#[inline(always)]
pub(super) fn add_scaled<S: Simd>(s: S, sums: &mut [f32], values: &[f32], factor: f32) {
    for at in starts(sums.len()) {
        write(s, sums, at, s.mul_add(read(s, values, at), s.splat(factor), read(s, sums, at)));
    }
}

/// `exp(x)` as `2^n * exp(r)` with `|r| <= ln(2) / 2`, to about an ulp. It is 0 below -87.7 and infinite above 88.4.
#[inline(always)]
fn exp_lanes<S: Simd>(s: S, x: S::Floats) -> S::Floats {
    /// Adding this rounds to an integer, and leaves that in the lowest bits with the bias of an exponent.
    const ROUNDER: f32 = (3 << 22) as f32 + 127.0;
    /// The first part of ln(2) has so few bits that its product with `n` is exact.
    const LN_2: [f32; 2] = [355.0 / 512.0, (std::f64::consts::LN_2 - 355.0 / 512.0) as f32];
    let x = s.min(s.splat(89.0), s.max(s.splat(-88.0), x));
    let rounded = s.mul_add(x, s.splat(LOG2_E), s.splat(ROUNDER));
    let n = s.add(rounded, s.splat(-ROUNDER));
    let r = s.mul_add(n, s.splat(-LN_2[1]), s.mul_add(n, s.splat(-LN_2[0]), x));
    let mut series = s.splat(1.0 / 5040.0);
    for factorial in [720.0, 120.0, 24.0, 6.0, 2.0, 1.0, 1.0] {
        series = s.mul_add(series, r, s.splat(1.0 / factorial));
    }
    s.mul(series, s.low_bits_as_exponent(rounded))
}

#[inline(always)]
pub(super) fn exp<S: Simd>(s: S, values: &mut [f32], shift: f32) -> f32 {
    let mut sums = s.splat(0.0);
    for at in starts(values.len()) {
        let powers = exp_lanes(s, s.add(read_or(s, values, at, f32::NEG_INFINITY), s.splat(-shift)));
        write(s, values, at, powers);
        sums = s.add(sums, powers);
    }
    s.sum(sums)
}

#[inline(always)]
pub(super) fn swish<S: Simd>(s: S, values: &mut [f32], linear: f32, cubic: f32) {
    for at in starts(values.len()) {
        let x = read(s, values, at);
        let exponent = s.mul(x, s.mul_add(s.mul(x, s.splat(-cubic)), x, s.splat(-linear)));
        write(s, values, at, s.div(x, s.add(s.splat(1.0), exp_lanes(s, exponent))));
    }
}
