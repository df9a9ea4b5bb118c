//! Reading the fields of a block.

use half::f16;

#[inline(always)]
pub(super) fn half(bytes: &[u8]) -> f32 {
    f16::from_le_bytes([bytes[0], bytes[1]]).to_f32()
}

#[inline(always)]
pub(super) fn words(bytes: &[u8]) -> impl Iterator<Item = u16> {
    bytes.as_chunks().0.iter().map(|pair| u16::from_le_bytes(*pair))
}

#[inline(always)]
pub(super) fn word32(bytes: &[u8]) -> u32 {
    u32::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3]])
}

/// The fields of `width` bits in each byte, lowest first.
#[inline(always)]
pub(super) fn fields(bytes: &[u8], width: usize) -> impl Iterator<Item = u8> {
    bytes.iter().flat_map(move |byte| (0..8).step_by(width).map(move |shift| (byte >> shift) & ((1 << width) - 1)))
}

/// Adds `weight` times each field to the codes: the lowest field of every byte, then the next, and so on.
#[inline(always)]
pub(super) fn add_planes(codes: &mut [i8], bytes: &[u8], width: usize, weight: i8) {
    for (plane, codes) in codes.chunks_exact_mut(bytes.len()).enumerate() {
        for (code, byte) in codes.iter_mut().zip(bytes) {
            *code += weight * ((byte >> (plane * width)) & ((1 << width) - 1)) as i8;
        }
    }
}

/// [`add_planes`] for each run of `run` bytes in turn.
#[inline(always)]
pub(super) fn add_runs(codes: &mut [i8], bytes: &[u8], run: usize, width: usize, weight: i8) {
    for (codes, bytes) in codes.chunks_exact_mut(run * 8 / width).zip(bytes.chunks_exact(run)) {
        add_planes(codes, bytes, width, weight);
    }
}

/// Adds `weight` times each field to the codes, in the order of [`fields`].
#[inline(always)]
pub(super) fn add_fields(codes: &mut [i8], bytes: &[u8], width: usize, weight: i8) {
    for (codes, &byte) in codes.chunks_exact_mut(8 / width).zip(bytes) {
        for (index, code) in codes.iter_mut().enumerate() {
            let field = if width == 1 { bits(byte)[index] } else { (byte >> (index * width)) & ((1 << width) - 1) };
            *code += weight * field as i8;
        }
    }
}

/// Each bit in a byte of its own, lowest first.
#[inline(always)]
pub(super) fn bits(byte: u8) -> [u8; 8] {
    const ONES: u64 = u64::MAX / 255;
    // Copy `i` of the byte keeps only bit `i`, and adding 127 carries that to the top.
    let kept = (u64::from(byte) * ONES) & 0x8040_2010_0804_0201;
    (((kept + 127 * ONES) >> 7) & ONES).to_le_bytes()
}
