//! The delta rule a chunk at a time, so that the state is read and written by matrix products.
//!
//! Let `S` be the transposed state before the chunk, and `D(s, t)` each channel's decay after token `s` through
//! token `t`. With `u[t]` for what token `t` writes under its key:
//!
//! ```text
//! u[t]   = beta[t] * (v[t] - (D(start, t) k[t]) S - sum over s < t of (D(s, t) k[s] . k[t]) u[s])
//! out[t] = scale * ((D(start, t) q[t]) S + sum over s <= t of (D(s, t) k[s] . q[t]) u[s])
//! S      = D(start, end) S + sum over s of (D(s, end) k[s]) u[s]
//! ```
//!
//! Decays are running products, never quotients of two, which fast gates would turn into 0 / 0.

use std::ops::Range;

use super::Tokens;
use crate::cpu::{Kernels, loops::Strided, op::scan::Head, tensor::Matrix};

/// Tokens in a chunk.
pub(super) const CHUNK: usize = 32;

/// What a chunk's tokens give without the state. Each matrix has a row for each token.
struct Chunk {
    /// `D(start, end)`.
    decay: Vec<f32>,
    /// `-beta[t] D(start, t) k[t]` and `scale D(start, t) q[t]`.
    recalls: Matrix,
    reads: Matrix,
    /// `D(s, end) k[s]`.
    keys: Matrix,
    /// The factors on `u[s]` in `u[t]` and in `out[t]`, which are zero above the diagonal.
    overwrites: Matrix,
    attention: Matrix,
    /// `beta[t] v[t]` at first, and `u[t]` in the end.
    updates: Matrix,
}

impl Chunk {
    fn new(d: usize) -> Chunk {
        let [recalls, reads, keys, updates, overwrites, attention] =
            [d, d, d, d, CHUNK, CHUNK].map(|columns| Matrix::new(CHUNK, columns));
        Chunk { decay: vec![0.0; d], recalls, reads, keys, overwrites, attention, updates }
    }

    fn gather(&mut self, tokens: &mut Tokens, first: usize) {
        let kernels = tokens.call.kernels;
        self.decay.fill(1.0);
        for t in 0..CHUNK {
            let token = tokens.get(first + t);
            kernels.multiply(&mut self.decay, token.decay);
            kernels.scale_into(token.k, -token.beta, self.recalls.row_mut(t));
            kernels.multiply(self.recalls.row_mut(t), &self.decay);
            kernels.scale_into(token.q, token.scale, self.reads.row_mut(t));
            kernels.multiply(self.reads.row_mut(t), &self.decay);
            kernels.scale_into(token.v, token.beta, self.updates.row_mut(t));
            for s in 0..t {
                kernels.multiply(self.keys.row_mut(s), token.decay);
                self.overwrites.row_mut(t)[s] = -token.beta * kernels.dot_floats(self.keys.row(s), token.k);
            }
            self.keys.row_mut(t).copy_from_slice(token.k);
            for s in 0..=t {
                self.attention.row_mut(t)[s] = token.scale * kernels.dot_floats(self.keys.row(s), token.q);
            }
        }
    }

    fn advance(&mut self, kernels: &dyn Kernels, state: &mut Matrix, out: &mut Matrix) {
        let (d, width) = (self.decay.len(), state.width);
        self.updates.add_product(kernels, self.recalls.strided(), state, 0..d);
        // Forward substitution.
        for t in 1..CHUNK {
            let (solved, rest) = self.updates.vectors.split_at_mut(t * width);
            let factors = Strided { values: self.overwrites.row(t), row_step: 0, column_step: 1 };
            kernels.gemm(factors, solved, &mut rest[..width], width);
        }
        out.clear();
        out.add_product(kernels, self.reads.strided(), state, 0..d);
        out.add_product(kernels, self.attention.strided(), &self.updates, 0..CHUNK);
        self.decay.iter().enumerate().for_each(|(i, &decay)| kernels.scale(state.row_mut(i), decay));
        state.add_product(kernels, self.keys.strided().transposed(), &self.updates, 0..CHUNK);
    }
}

/// Advances a head over whole chunks.
pub(super) fn scan(tokens: &mut Tokens, range: Range<usize>, head: &mut Head) {
    let (kernels, d) = (tokens.call.kernels, tokens.decay.len());
    let (mut chunk, mut state, mut out) = (Chunk::new(d), Matrix::new(d, d), Matrix::new(CHUNK, d));
    head.state.chunks(d).enumerate().for_each(|(j, row)| state.set_column(j, row));
    for first in range.step_by(CHUNK) {
        chunk.gather(tokens, first);
        chunk.advance(kernels, &mut state, &mut out);
        (0..CHUNK).for_each(|t| head.out[first + t].copy_from_slice(out.row(t)));
    }
    head.state.chunks_mut(d).enumerate().for_each(|(j, row)| state.get_column(j, row));
}
