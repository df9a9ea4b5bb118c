//! The IQ formats, whose codes are indices into a codebook.

use conform_ops::codebook;

use super::{Block, Group, centred, f16};

/// Weights of `scale * entry * sign`, where `entry(n)` indexes the `n`th run of `width` weights and `signs(n)` has
/// a set bit for each negative weight in the `n`th run of 8.
#[inline(always)]
fn signed(
    group: &mut Group,
    scale: f64,
    (book, width): (&[i8], usize),
    entry: impl Fn(usize) -> usize,
    signs: impl Fn(usize) -> usize,
) -> f64 {
    group.fill(|i| {
        let sign = centred(2 - 2 * ((signs(i / 8) >> (i % 8)) & 1), 1);
        scale * f64::from(book[entry(i / width) * width + i % width]) * sign
    });
    0.0
}

/// Seven stored signs, and an eighth that makes the number of negative weights even.
#[inline(always)]
fn with_parity(bits: u32) -> usize {
    let seven = bits & 127;
    (seven | ((seven.count_ones() & 1) << 7)) as usize
}

/// The scale at the start of the block, times an odd number.
#[inline(always)]
fn odd_scale(block: Block, half: usize) -> f64 {
    block.f16(0) * (2 * half + 1) as f64
}

/// Scale; then for each 32 weights four indices and a word with four times seven signs and a 4-bit scale.
#[inline(always)]
pub(super) fn iq2_xxs(block: Block, start: usize, group: &mut Group) -> f64 {
    let at = 2 + start / 32 * 8;
    let word = block.u32(at + 4);
    let scale = odd_scale(block, (word >> 28) as usize) / 8.0;
    signed(group, scale, (&codebook::IQ2_XXS, 8), |n| block.u8(at + n % 4), |n| with_parity(word >> (n % 4 * 7)))
}

/// Scale; 32 words with a 9-bit index and seven signs; 16 nibbles of scales.
#[inline(always)]
pub(super) fn iq2_xs(block: Block, start: usize, group: &mut Group) -> f64 {
    let scale = odd_scale(block, block.bits(66, start / 16 * 4, 4)) / 8.0;
    let word = |n: usize| u32::from(block.u16(2 + 2 * n));
    signed(group, scale, (&codebook::IQ2_XS, 8), |n| word(n) as usize % 512, |n| with_parity(word(n) >> 9))
}

/// Scale; 32 low bytes of indices; 32 bytes of signs; the indices' two top bits; 16 nibbles of scales.
#[inline(always)]
pub(super) fn iq2_s(block: Block, start: usize, group: &mut Group) -> f64 {
    let scale = odd_scale(block, block.bits(74, start / 16 * 4, 4)) / 8.0;
    let entry = |n| block.u8(2 + n) + 256 * block.bits(66, 2 * n, 2);
    signed(group, scale, (&codebook::IQ2_S, 8), entry, |n| block.u8(34 + n))
}

/// Scale; 64 indices; for each 32 weights a word with four times seven signs and a 4-bit scale.
#[inline(always)]
pub(super) fn iq3_xxs(block: Block, start: usize, group: &mut Group) -> f64 {
    let word = block.u32(66 + start / 32 * 4);
    let scale = odd_scale(block, (word >> 28) as usize) / 4.0;
    signed(group, scale, (&codebook::IQ3_XXS, 4), |n| block.u8(2 + n), |n| with_parity(word >> (n % 4 * 7)))
}

/// Scale; 64 low bytes of indices; their ninth bits; 32 bytes of signs; 8 nibbles of scales.
#[inline(always)]
pub(super) fn iq3_s(block: Block, start: usize, group: &mut Group) -> f64 {
    let scale = odd_scale(block, block.bits(106, start / 32 * 4, 4));
    let entry = |n| block.u8(2 + n) + 256 * block.bits(66, n, 1);
    signed(group, scale, (&codebook::IQ3_S, 4), entry, |n| block.u8(74 + n))
}

/// Ternary entries, shifted by an eighth. `entry(n)` gives the `n`th run's index and whether it shifts down.
#[inline(always)]
fn shifted(group: &mut Group, scale: f64, entry: impl Fn(usize) -> (usize, bool)) -> f64 {
    let book: &[i8] = &codebook::IQ1;
    group.fill(|i| {
        let (index, down) = entry(i / 8);
        scale * (f64::from(book[index * 8 + i % 8]) + if down { -0.125 } else { 0.125 })
    });
    -scale
}

/// Scale; 32 low bytes of indices; for each 32 weights a word with four times three top bits, a scale and a shift.
#[inline(always)]
pub(super) fn iq1_s(block: Block, start: usize, group: &mut Group) -> f64 {
    let word = usize::from(block.u16(34 + start / 32 * 2));
    let scale = odd_scale(block, (word >> 12) & 7);
    shifted(group, scale, |n| (block.u8(2 + n) + 256 * ((word >> (n % 4 * 3)) & 7), word >> 15 == 1))
}

/// 32 low bytes of indices; 32 nibbles with three top bits and a shift; four words, each with four 3-bit scales
/// and one nibble of the block's scale.
#[inline(always)]
pub(super) fn iq1_m(block: Block, start: usize, group: &mut Group) -> f64 {
    let word = |n: usize| block.u16(48 + 2 * n);
    let block_scale = f16((0..4).map(|n| (word(n) >> 12) << (4 * n)).sum());
    let scale = block_scale * f64::from(2 * ((word(start / 64) >> (start / 16 % 4 * 3)) & 7) + 1);
    shifted(group, scale, |n| (block.u8(n) + 256 * block.bits(32, 4 * n, 3), block.bits(32, 4 * n + 3, 1) == 1))
}

#[inline(always)]
fn nonlinear(block: Block, at: usize, scale: f64, group: &mut Group) -> f64 {
    let book: &[i8] = &codebook::IQ4;
    group.fill(|i| scale * f64::from(book[block.striped(at, 16, 4, i)]));
    0.0
}

/// Scale, 16 bytes of nibbles.
#[inline(always)]
pub(super) fn iq4_nl(block: Block, _: usize, group: &mut Group) -> f64 {
    nonlinear(block, 2, block.f16(0), group)
}

/// Scale; the top two bits of eight scales; their nibbles; 16 bytes of nibbles for each.
#[inline(always)]
pub(super) fn iq4_xs(block: Block, start: usize, group: &mut Group) -> f64 {
    let sub = start / 32;
    let scale = block.f16(0) * centred(block.bits(4, 4 * sub, 4) + 16 * block.bits(2, 2 * sub, 2), 32);
    nonlinear(block, 8, scale, group)
}
