//! Few tokens: each row of weights streams past once, with the lanes along the row.

use conform_ops::DType;
use rayon::prelude::*;

use super::{Batch, Task};
use crate::cpu::{
    format::{Codes, q8},
    tensor::Decoder,
};

pub(super) fn quantized(batch: &Batch, tasks: Vec<Task>) {
    let Batch { kernels, w, x, .. } = *batch;
    let (mut activations, mut blocks) =
        (Decoder::new(kernels, x), vec![q8::Block::default(); x.layout.shape[0] / q8::BLOCK]);
    let pack = |&token: &usize| {
        kernels.quantize(activations.row(token), &mut blocks);
        q8::spans(&blocks)
    };
    let tokens: Vec<_> = batch.tokens.iter().map(pack).collect();
    tasks.into_par_iter().for_each_init(Codes::default, |codes, mut task| {
        for (index, row) in w.rows(task.rows()).enumerate() {
            let pairs = task.out.iter_mut().zip(&tokens);
            match w.layout.dtype {
                DType::Q8_0 => pairs.for_each(|(out, token)| out[index] = kernels.dot_q8_0(row, token)),
                DType::Q4_K => pairs.for_each(|(out, token)| out[index] = kernels.dot_q4_k(row, token)),
                dtype => {
                    codes.unpack(dtype, row);
                    pairs.for_each(|(out, token)| out[index] = kernels.dot_codes(codes, token));
                }
            }
        }
    });
}

pub(super) fn floats(batch: &Batch, tasks: Vec<Task>) {
    let Batch { kernels, w, x, .. } = *batch;
    let mut activations = Decoder::new(kernels, x);
    let tokens: Vec<_> = batch.tokens.iter().map(|&token| activations.row(token).to_vec()).collect();
    let decoder = || Decoder::new(kernels, w);
    tasks.into_par_iter().for_each_init(decoder, |weights, mut task| {
        for (index, row) in task.rows().enumerate() {
            let row = weights.row(row);
            task.out.iter_mut().zip(&tokens).for_each(|(out, token)| out[index] = kernels.dot_floats(row, token));
        }
    });
}
