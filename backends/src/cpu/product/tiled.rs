//! Many tokens: they are packed in panels, one token in each lane. A task unpacks its rows of weights once, and they
//! stay in the cache while every panel passes.

use rayon::prelude::*;

use super::{Batch, Task};
use crate::cpu::{
    format::{Codes, RUN, q8},
    simd::LANES,
    tensor::{Decoder, Matrix},
};

/// Tokens in a panel of 8-bit activations, and in one of floats: the widest tile of each.
const Q8_PANEL: usize = 2 * LANES;
const FLOAT_PANEL: usize = 4 * LANES;

/// Writes out a panel's products, which have a column for each token.
fn scatter(sums: &Matrix, out: &mut [&mut [f32]]) {
    out.iter_mut().enumerate().for_each(|(token, out)| sums.get_column(token, out));
}

pub(super) fn quantized(batch: &Batch, tasks: Vec<Task>) {
    let (&Batch { kernels, w, x, .. }, k) = (batch, batch.x.layout.shape[0]);
    let pack = |tokens: &[usize]| {
        let (mut activations, mut blocks) = (Decoder::new(kernels, x), vec![q8::Block::default(); k / q8::BLOCK]);
        let mut panel = vec![q8::Run::ZERO; tokens.len().div_ceil(LANES) * (k / RUN)];
        for (index, &token) in tokens.iter().enumerate() {
            kernels.quantize(activations.row(token), &mut blocks);
            q8::interleave(&blocks, index % LANES, &mut panel[index / LANES * (k / RUN)..]);
        }
        panel
    };
    let panels: Vec<_> = batch.tokens.par_chunks(Q8_PANEL).map(pack).collect();
    tasks.into_par_iter().for_each_init(Vec::new, |rows, mut task| {
        rows.resize_with(task.rows().len(), Codes::default);
        rows.iter_mut().zip(w.rows(task.rows())).for_each(|(codes, row)| codes.unpack(w.layout.dtype, row));
        for (panel, out) in panels.iter().zip(task.out.chunks_mut(Q8_PANEL)) {
            let mut sums = Matrix::new(rows.len(), out.len());
            kernels.tiles(rows, panel, &mut sums.vectors, sums.width);
            scatter(&sums, out);
        }
    });
}

pub(super) fn floats(batch: &Batch, tasks: Vec<Task>) {
    let (&Batch { kernels, w, x, .. }, k) = (batch, batch.x.layout.shape[0]);
    let pack = |tokens: &[usize]| {
        let (mut activations, mut panel) = (Decoder::new(kernels, x), Matrix::new(k, tokens.len()));
        tokens.iter().enumerate().for_each(|(index, &token)| panel.set_column(index, activations.row(token)));
        panel
    };
    let panels: Vec<_> = batch.tokens.par_chunks(FLOAT_PANEL).map(pack).collect();
    tasks.into_par_iter().for_each(|mut task| {
        let count = task.rows().len();
        let (mut weights, mut rows) = (Decoder::new(kernels, w), Matrix::new(count, k));
        task.rows().enumerate().for_each(|(index, row)| weights.read(row, 0, rows.row_mut(index)));
        for (panel, out) in panels.iter().zip(task.out.chunks_mut(FLOAT_PANEL)) {
            let mut sums = Matrix::new(count, out.len());
            sums.add_product(kernels, rows.strided(), panel, 0..k);
            scatter(&sums, out);
        }
    });
}
