//! Weights times activations, for `mul_mat`, `mul_mat_id` and `moe_ffn`.
//!
//! The tokens that meet one matrix form batches, and each batch takes the vector path or the tiled one. Quantized
//! weights meet 8-bit activations; float weights are widened and meet them in f32.

mod tiled;
mod vector;

use rayon::prelude::*;

use super::{
    Kernels,
    tensor::{Tensor, deal},
};

/// The most tokens on the vector path. With more, over half the lanes of a tile are in use.
const FEW_TOKENS: usize = 8;
/// The most tokens that are packed at once, which bounds scratch memory.
const BATCH_TOKENS: usize = 512;
/// Rows of weights in one task.
const TASK_ROWS: usize = 64;

/// Which operands make a row of the output.
pub(super) struct Route {
    /// A matrix of the weights, counted through dimensions 2 and 3.
    pub matrix: usize,
    /// A row of the activations.
    pub token: usize,
}

/// Some tokens and the one matrix that they meet.
struct Batch<'a> {
    kernels: &'a dyn Kernels,
    w: Tensor<'a>,
    x: Tensor<'a>,
    /// Rows of `x`.
    tokens: Vec<usize>,
}

/// Consecutive rows of weights, and where their products with each token go.
struct Task<'a> {
    first_row: usize,
    out: Vec<&'a mut [f32]>,
}

impl Task<'_> {
    /// The rows of `w`.
    fn rows(&self) -> std::ops::Range<usize> {
        self.first_row..self.first_row + self.out[0].len()
    }
}

/// Fills each row of `out` with the product that `route` names for it.
pub(super) fn multiply(kernels: &dyn Kernels, w: Tensor, x: Tensor, out: &mut [f32], route: impl Fn(usize) -> Route) {
    let m = w.layout.shape[1];
    let mut rows: Vec<_> = out.chunks_mut(m).enumerate().map(|(row, out)| (route(row), out)).collect();
    rows.sort_by_key(|(route, _)| route.matrix);
    let matrices = rows.chunk_by_mut(|(a, _), (b, _)| a.matrix == b.matrix);
    let batches: Vec<_> = matrices.flat_map(|rows| rows.chunks_mut(BATCH_TOKENS)).collect();
    batches.into_par_iter().for_each(|rows| {
        let batch = Batch { kernels, w, x, tokens: rows.iter().map(|(route, _)| route.token).collect() };
        let (first_row, count) = (rows[0].0.matrix * m, m.div_ceil(TASK_ROWS));
        let pieces = rows.iter_mut().flat_map(|(_, out)| out.chunks_mut(TASK_ROWS));
        let hands = deal(pieces, count, |piece| piece % count).into_iter().enumerate();
        let tasks = hands.map(|(task, out)| Task { first_row: first_row + task * TASK_ROWS, out }).collect();
        match (batch.tokens.len() <= FEW_TOKENS, w.layout.dtype.is_quantized()) {
            (true, true) => vector::quantized(&batch, tasks),
            (true, false) => vector::floats(&batch, tasks),
            (false, true) => tiled::quantized(&batch, tasks),
            (false, false) => tiled::floats(&batch, tasks),
        }
    });
}
