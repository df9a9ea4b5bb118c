//! The K formats: blocks of 256 with a quantized scale for each 16 or 32 weights.

use super::{Block, Group, centred};

/// 16 bytes with a scale and a minimum in their nibbles, 64 bytes of codes, the scale of scales, that of minima.
#[inline(always)]
pub(super) fn q2_k(block: Block, start: usize, group: &mut Group) -> f64 {
    let scale = block.f16(80) * block.bits(start / 16, 0, 4) as f64;
    let minimum = block.f16(82) * block.bits(start / 16, 4, 4) as f64;
    group.fill(|i| scale * centred(block.striped(16, 32, 2, i), 0) - minimum);
    -minimum
}

/// 32 bytes of third bits, 64 of low bits, 8 of the scales' nibbles, 4 of their top bits, the scale of scales.
#[inline(always)]
pub(super) fn q3_k(block: Block, start: usize, group: &mut Group) -> f64 {
    let sub = start / 16;
    let scale = block.f16(108) * centred(block.striped(96, 8, 4, sub) + 16 * block.striped(104, 4, 2, sub), 32);
    group.fill(|i| scale * centred(block.striped(32, 32, 2, i) + 4 * block.striped(0, 32, 1, i), 4));
    -4.0 * scale
}

/// q4_K and q5_K start with the scale of scales, that of minima, and eight 6-bit values of each in 12 bytes:
/// the first four scales, the first four minima, and the nibbles of the rest, whose top bits lie above the first.
#[inline(always)]
fn six_bit(block: Block, start: usize, group: &mut Group, code: impl Fn(usize) -> usize) -> f64 {
    let sub = start / 32;
    let field = |which: usize| match sub {
        0..4 => block.bits(4 + 4 * which + sub, 0, 6),
        _ => block.bits(8 + sub, 4 * which, 4) + 16 * block.bits(4 * which + sub, 6, 2),
    };
    let (scale, minimum) = (block.f16(0) * field(0) as f64, block.f16(2) * field(1) as f64);
    group.fill(|i| scale * centred(code(i), 0) - minimum);
    -minimum
}

/// The scales, then 128 bytes of nibbles.
#[inline(always)]
pub(super) fn q4_k(block: Block, start: usize, group: &mut Group) -> f64 {
    six_bit(block, start, group, |i| block.striped(16, 32, 4, i))
}

/// The scales, 32 bytes of fifth bits, 128 bytes of nibbles.
#[inline(always)]
pub(super) fn q5_k(block: Block, start: usize, group: &mut Group) -> f64 {
    six_bit(block, start, group, |i| block.striped(48, 32, 4, i) + 16 * block.striped(16, 32, 1, i))
}

/// 128 bytes of nibbles, 64 of top bits, 16 signed scales, the scale of scales.
#[inline(always)]
pub(super) fn q6_k(block: Block, start: usize, group: &mut Group) -> f64 {
    let scale = block.f16(208) * block.i8(192 + start / 16);
    group.fill(|i| scale * centred(block.striped(0, 64, 4, i) + 16 * block.striped(128, 32, 2, i), 32));
    -32.0 * scale
}
