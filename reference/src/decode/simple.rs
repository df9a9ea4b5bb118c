//! Formats with one scale for each block or run: legacy, ternary and FP4.

use super::{Block, Group, centred};

/// Weights of `scale * (code - zero)`.
#[inline(always)]
fn symmetric(group: &mut Group, scale: f64, zero: i32, code: impl Fn(usize) -> usize) -> f64 {
    group.fill(|i| scale * centred(code(i), zero));
    -scale * f64::from(zero)
}

/// Weights of `scale * code + minimum`.
#[inline(always)]
fn affine(group: &mut Group, block: Block, code: impl Fn(usize) -> usize) -> f64 {
    let (scale, minimum) = (block.f16(0), block.f16(2));
    group.fill(|i| scale * centred(code(i), 0) + minimum);
    minimum
}

/// Scale, 16 bytes of nibbles.
#[inline(always)]
pub(super) fn q4_0(block: Block, _: usize, group: &mut Group) -> f64 {
    symmetric(group, block.f16(0), 8, |i| block.striped(2, 16, 4, i))
}

/// Scale, minimum, 16 bytes of nibbles.
#[inline(always)]
pub(super) fn q4_1(block: Block, _: usize, group: &mut Group) -> f64 {
    affine(group, block, |i| block.striped(4, 16, 4, i))
}

/// Scale, 32 fifth bits, 16 bytes of nibbles.
#[inline(always)]
pub(super) fn q5_0(block: Block, _: usize, group: &mut Group) -> f64 {
    symmetric(group, block.f16(0), 16, |i| block.striped(6, 16, 4, i) + 16 * block.bits(2, i, 1))
}

/// Scale, minimum, 32 fifth bits, 16 bytes of nibbles.
#[inline(always)]
pub(super) fn q5_1(block: Block, _: usize, group: &mut Group) -> f64 {
    affine(group, block, |i| block.striped(8, 16, 4, i) + 16 * block.bits(4, i, 1))
}

/// Scale, 32 signed bytes.
#[inline(always)]
pub(super) fn q8_0(block: Block, _: usize, group: &mut Group) -> f64 {
    let scale = block.f16(0);
    group.fill(|i| scale * block.i8(2 + i));
    0.0
}

/// Scale, 128 bits that stand for -1 and 1.
#[inline(always)]
pub(super) fn q1_0(block: Block, _: usize, group: &mut Group) -> f64 {
    symmetric(group, block.f16(0), 1, |i| 2 * block.bits(2, i, 1))
}

/// Scale, 64 two-bit codes in order.
#[inline(always)]
pub(super) fn q2_0(block: Block, _: usize, group: &mut Group) -> f64 {
    symmetric(group, block.f16(0), 1, |i| block.bits(2, 2 * i, 2))
}

/// Runs of 32, 16 and 4 bytes, then the scale. A byte is a fraction of 256 whose base-3 digits are the codes.
#[inline(always)]
pub(super) fn tq1_0(block: Block, start: usize, group: &mut Group) -> f64 {
    let digit = |at: usize, run: usize, i: usize| block.u8(at + i % run) * [3, 9, 27, 81, 243][i / run] / 256 % 3;
    match start {
        0..160 => symmetric(group, block.f16(52), 1, |i| digit(0, 32, i)),
        160..240 => symmetric(group, block.f16(52), 1, |i| digit(32, 16, i - 160)),
        _ => symmetric(group, block.f16(52), 1, |i| digit(48, 4, i - 240)),
    }
}

/// 64 bytes of two-bit codes, then the scale.
#[inline(always)]
pub(super) fn tq2_0(block: Block, _: usize, group: &mut Group) -> f64 {
    symmetric(group, block.f16(64), 1, |i| block.striped(0, 32, 2, i))
}

/// An E2M1 float. ggml reads its negative zero as a positive one.
#[inline(always)]
fn e2m1(code: usize) -> f64 {
    [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0, 0.0, -0.5, -1.0, -1.5, -2.0, -3.0, -4.0, -6.0][code % 16]
}

#[inline(always)]
fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((1023 + exponent) as u64) << 52)
}

/// An exponent with a bias of 127, 16 bytes of nibbles.
#[inline(always)]
pub(super) fn mxfp4(block: Block, _: usize, group: &mut Group) -> f64 {
    let scale = power_of_two(block.u8(0) as i32 - 127);
    group.fill(|i| scale * e2m1(block.striped(1, 16, 4, i)));
    0.0
}

/// Four unsigned E4M3 scales, then 8 bytes of nibbles for each. ggml reads the NaN scale as zero.
#[inline(always)]
pub(super) fn nvfp4(block: Block, start: usize, group: &mut Group) -> f64 {
    let at = start / 16;
    let (exponent, mantissa) = (block.bits(at, 3, 4) as i32, block.bits(at, 0, 3) as f64);
    let scale = match exponent {
        _ if block.u8(at) == 0x7F => 0.0,
        0 => mantissa / 512.0,
        _ => (8.0 + mantissa) * power_of_two(exponent - 10),
    };
    group.fill(|i| scale * e2m1(block.striped(4, 8, 4, i)));
    0.0
}
