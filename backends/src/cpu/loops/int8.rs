//! Products of quantized weights and 8-bit activations. Codes are multiplied as integers, and each run's sum is
//! scaled in f32.

use bytemuck::cast;

use super::{Codes, LANES, Lanes, Simd, q8};
use crate::cpu::format::{RUN, k_scales};

/// Rows of weights in a tile.
const ROWS: usize = 4;
/// How many bytes ahead weights are fetched on the vector path. The processor's own prefetcher stops at each page.
const AHEAD: usize = 2048;

#[inline(always)]
pub(super) fn expand<S: Simd>(s: S, row: &Codes, out: &mut [f32]) {
    for (run, (out, codes)) in out.as_chunks_mut().0.iter_mut().zip(row.codes.as_chunks().0).enumerate() {
        *out = s.lanes(s.mul_add(s.widen(codes), s.splat(row.scales[run]), s.splat(row.offsets[run])));
    }
}

#[inline(always)]
pub(super) fn quantize<S: Simd>(s: S, values: &[f32], out: &mut [q8::Block]) {
    /// Adding this rounds to an integer, and leaves that in the lowest bits.
    const ROUNDER: f32 = (3 << 22) as f32;
    for (values, block) in values.as_chunks::<{ q8::BLOCK }>().0.iter().zip(out) {
        // Magnitudes are in the order of their bits.
        let largest = f32::from_bits(values.iter().fold(0, |largest, value| value.abs().to_bits().max(largest)));
        // A subnormal scale would be so coarse that codes could pass 127.
        block.scale = (largest / 127.0).clamp(f32::MIN_POSITIVE, f32::INFINITY);
        for (values, codes) in values.as_chunks().0.iter().zip(block.codes.as_chunks_mut::<LANES>().0) {
            let rounded = s.add(s.div(s.load(values), s.splat(block.scale)), s.splat(ROUNDER));
            *codes = s.lanes(rounded).map(|value| value.to_bits() as i8);
        }
        // Zero, so that its products with the weights' scales are not subnormal, which is slow.
        block.scale = if largest == 0.0 { 0.0 } else { block.scale };
    }
}

/// Adds products of codes to `sums`, under the scales of both operands.
#[inline(always)]
fn add_scaled<S: Simd>(s: S, sums: S::Floats, dots: S::Ints, w_scales: S::Floats, x_scales: &Lanes) -> S::Floats {
    s.mul_add(s.to_floats(dots), s.mul(w_scales, s.load(x_scales)), sums)
}

#[inline(always)]
pub(super) fn dot_codes<S: Simd>(s: S, row: &Codes, token: &[q8::Span]) -> f32 {
    let mut sums = s.splat(0.0);
    let factors = row.scales.as_chunks().0.iter().zip(row.offsets.as_chunks().0);
    for ((codes, (scales, offsets)), x) in row.codes.as_chunks().0.iter().zip(factors).zip(token) {
        let dots = s.dot(s.zeros(), s.load_bytes(codes), s.load_bytes(&x.codes[0]));
        let offsets = s.mul(s.quarters(offsets), s.load(&x.sums));
        sums = s.add(sums, add_scaled(s, offsets, dots, s.quarters(scales), &x.scales));
    }
    s.sum(sums)
}

/// Adds two blocks of q8_0: each an f16 scale and 32 codes.
#[inline(always)]
fn add_q8_0<S: Simd>(s: S, sums: S::Floats, [low, high]: [&[u8; 34]; 2], x: &q8::Span) -> S::Floats {
    let ([low_0, low_1, low @ ..], [high_0, high_1, high @ ..]) = (low, high);
    let scales = [u16::from_le_bytes([*low_0, *low_1]), u16::from_le_bytes([*high_0, *high_1])];
    let dots = s.dot(s.zeros(), s.join(low, high), s.load_bytes(&x.codes[0]));
    add_scaled(s, sums, dots, s.halves(s.splat_half(scales[0]), s.splat_half(scales[1])), &x.scales)
}

#[inline(always)]
pub(super) fn dot_q8_0<S: Simd>(s: S, row: &[u8], token: &[q8::Span]) -> f32 {
    let (pairs, odd) = row.as_chunks().0.as_chunks();
    let mut sums = s.splat(0.0);
    for ([low, high], x) in pairs.iter().zip(token) {
        s.prefetch(low, AHEAD);
        sums = add_q8_0(s, sums, [low, high], x);
    }
    if let [last] = odd {
        // Its second copy meets the zeros that pad the token.
        sums = add_q8_0(s, sums, [last, last], &token[pairs.len()]);
    }
    s.sum(sums)
}

#[inline(always)]
pub(super) fn dot_q4_k<S: Simd>(s: S, row: &[u8], token: &[q8::Span]) -> f32 {
    let (mut sums, mut minima) = (s.splat(0.0), s.splat(0.0));
    for (block, x) in row.as_chunks::<144>().0.iter().zip(token.as_chunks::<4>().0) {
        s.prefetch(block, AHEAD);
        s.prefetch(block, AHEAD + 64);
        let (header, codes) = block.split_first_chunk::<16>().expect("a block is longer than its header");
        let [d_0, d_1, min_0, min_1, packed @ ..] = header;
        let units = [u16::from_le_bytes([*d_0, *d_1]), u16::from_le_bytes([*min_0, *min_1])];
        let units = s.halves(s.splat_half(units[0]), s.splat_half(units[1]));
        // The scales of eight sub-blocks, and then their minima.
        let factors = s.lanes(s.mul(s.widen(&cast(k_scales(packed))), units));
        for (pair, (codes, x)) in codes.as_chunks().0.iter().zip(x).enumerate() {
            let dots = s.dot_unsigned(s.zeros(), s.nibbles(codes), s.load_bytes(&x.codes[0]));
            let scales = s.halves(s.splat(factors[2 * pair]), s.splat(factors[2 * pair + 1]));
            let offsets = s.halves(s.splat(factors[2 * pair + 8]), s.splat(factors[2 * pair + 9]));
            sums = add_scaled(s, sums, dots, scales, &x.scales);
            minima = s.mul_add(offsets, s.load(&x.sums), minima);
        }
    }
    s.sum(s.mul_add(minima, s.splat(-1.0), sums))
}

/// `R` rows by `W` vectors of tokens, from the vector `first` on. Lanes are tokens, so weights are only broadcast and
/// need no layout of their own.
#[inline(always)]
fn tile<S: Simd, const R: usize, const W: usize, const OFFSETS: bool>(
    s: S,
    rows: &[Codes; R],
    panel: &[q8::Run],
    out: &mut [Lanes],
    width: usize,
    first: usize,
) {
    let runs = panel.len() / width;
    let codes = rows.each_ref().map(|row| &row.codes.as_chunks::<RUN>().0[..runs]);
    let scales = rows.each_ref().map(|row| &row.scales[..runs]);
    let offsets = rows.each_ref().map(|row| &row.offsets[..runs]);
    let tokens: [_; W] = std::array::from_fn(|vector| &panel[(first + vector) * runs..][..runs]);
    let mut sums = [[s.splat(0.0); W]; R];
    for run in 0..runs {
        for (row, sums) in sums.iter_mut().enumerate() {
            let mut dots = [s.zeros(); W];
            for (step, quad) in codes[row][run].as_chunks::<4>().0.iter().enumerate() {
                let w = s.repeat(cast(*quad));
                for (dots, tokens) in dots.iter_mut().zip(tokens) {
                    let x = s.load_bytes(&tokens[run].codes[step]);
                    *dots = if OFFSETS { s.dot_unsigned(*dots, w, x) } else { s.dot(*dots, w, x) };
                }
            }
            for ((sums, dots), tokens) in sums.iter_mut().zip(dots).zip(tokens) {
                *sums = add_scaled(s, *sums, dots, s.splat(scales[row][run]), &tokens[run].scales);
                if OFFSETS {
                    *sums = s.mul_add(s.splat(offsets[row][run]), s.load(&tokens[run].sums), *sums);
                }
            }
        }
    }
    for (row, sums) in sums.into_iter().enumerate() {
        for (vector, sums) in sums.into_iter().enumerate() {
            out[row * width + first + vector] = s.lanes(sums);
        }
    }
}

/// `R` rows by all the tokens.
#[inline(always)]
fn band<S: Simd, const R: usize, const OFFSETS: bool>(
    s: S,
    rows: &[Codes; R],
    panel: &[q8::Run],
    out: &mut [Lanes],
    width: usize,
) {
    let whole = if S::ROOMY { width - width % 2 } else { 0 };
    for first in (0..whole).step_by(2) {
        tile::<S, R, 2, OFFSETS>(s, rows, panel, out, width, first);
    }
    for first in whole..width {
        tile::<S, R, 1, OFFSETS>(s, rows, panel, out, width, first);
    }
}

#[inline(always)]
fn bands<S: Simd, const OFFSETS: bool>(s: S, rows: &[Codes], panel: &[q8::Run], out: &mut [Lanes], width: usize) {
    let (whole, rest) = rows.as_chunks::<ROWS>();
    let (out_whole, out_rest) = out.split_at_mut(whole.len() * ROWS * width);
    for (rows, out) in whole.iter().zip(out_whole.chunks_mut(ROWS * width)) {
        band::<S, ROWS, OFFSETS>(s, rows, panel, out, width);
    }
    for (row, out) in rest.iter().zip(out_rest.chunks_mut(width)) {
        band::<S, 1, OFFSETS>(s, std::array::from_ref(row), panel, out, width);
    }
}

#[inline(always)]
pub(super) fn tiles<S: Simd>(s: S, rows: &[Codes], panel: &[q8::Run], out: &mut [Lanes], width: usize) {
    match rows.iter().any(Codes::has_offsets) {
        true => bands::<S, true>(s, rows, panel, out, width),
        false => bands::<S, false>(s, rows, panel, out, width),
    }
}
