//! Activations in 8 bits, and their two layouts. Scales and sums stay in f32, so no magnitude overflows or vanishes.

use super::RUN;
use crate::cpu::simd::{LANES, Lanes};

/// Activations under one scale.
pub const BLOCK: usize = 32;
/// Codes in a vector.
pub const SPAN: usize = 4 * LANES;

/// Values that are `scale * codes[i]`, with codes from -127 to 127.
#[derive(Clone, Copy, Default)]
pub struct Block {
    pub codes: [i8; BLOCK],
    pub scale: f32,
}

/// `N` vectors of codes, in which each lane has its own scale.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub struct Vectors<const N: usize> {
    pub codes: [[i8; SPAN]; N],
    pub scales: Lanes,
    /// The sum of each lane's values, which is what the offset of a weight is multiplied with.
    pub sums: Lanes,
}

/// For few tokens: consecutive values of one token.
pub type Span = Vectors<1>;
/// For many: the same run of values from 16 tokens, one token in each lane.
pub type Run = Vectors<{ RUN / 4 }>;

impl<const N: usize> Vectors<N> {
    pub const ZERO: Self = Vectors { codes: [[0; SPAN]; N], scales: [0.0; LANES], sums: [0.0; LANES] };

    fn set_lane(&mut self, lane: usize, quads: &[[i8; 4]; N], scale: f32) {
        for (vector, quad) in self.codes.iter_mut().zip(quads) {
            vector.as_chunks_mut().0[lane] = *quad;
        }
        self.scales[lane] = scale;
        self.sums[lane] = scale * quads.as_flattened().iter().map(|&code| i32::from(code)).sum::<i32>() as f32;
    }
}

/// Lays a token out along the lanes, padded with zeros.
pub fn spans(token: &[Block]) -> Vec<Span> {
    let mut spans = vec![Span::ZERO; token.len().div_ceil(SPAN / BLOCK)];
    for (span, blocks) in spans.iter_mut().zip(token.chunks(SPAN / BLOCK)) {
        for (half, block) in blocks.iter().enumerate() {
            for (index, quad) in block.codes.as_chunks().0.iter().enumerate() {
                span.set_lane(half * BLOCK / 4 + index, &[*quad], block.scale);
            }
        }
    }
    spans
}

/// Lays a token out in one lane of each run.
pub fn interleave(token: &[Block], lane: usize, runs: &mut [Run]) {
    for (block, runs) in token.iter().zip(runs.chunks_exact_mut(BLOCK / RUN)) {
        for (quads, run) in block.codes.as_chunks().0.as_chunks().0.iter().zip(runs) {
            run.set_lane(lane, quads, block.scale);
        }
    }
}
