//! Products in f32: each row of weights is expanded once and multiplied with four tokens at a time.

use conform_ops::{DType, mul_mat::weight_matrix};
use half::{bf16, f16, slice::HalfFloatSliceExt};
use rayon::prelude::*;

use super::{Kernels, Tensor, unpack::Codes};

/// Rows of weights in one task.
const ROWS: usize = 16;

/// Writes one row of a tensor as floats.
fn expand(kernels: &Kernels, tensor: Tensor, row: usize, codes: &mut Codes, out: &mut [f32]) {
    let bytes = &tensor.bytes[tensor.layout.row(row)];
    match tensor.layout.dtype {
        DType::F32 => out.copy_from_slice(bytemuck::cast_slice(bytes)),
        DType::F16 => bytemuck::cast_slice::<u8, f16>(bytes).convert_to_f32_slice(out),
        DType::BF16 => bytemuck::cast_slice::<u8, bf16>(bytes).convert_to_f32_slice(out),
        dtype => {
            codes.unpack(dtype, bytes);
            kernels.expand(codes, out);
        }
    }
}

pub(super) fn run(kernels: &Kernels, inputs: &[Tensor], out: &mut [f32]) {
    let (w, x) = (inputs[0], inputs[1]);
    let ([k, m, ..], n) = (w.layout.shape, x.layout.shape[1]);
    out.par_chunks_mut(m * n).enumerate().for_each(|(matrix, out)| {
        let mut tokens = vec![0.0; n * k];
        for (token, values) in tokens.chunks_mut(k).enumerate() {
            expand(kernels, x, matrix * n + token, &mut Codes::default(), values);
        }
        let first_row = weight_matrix(w.layout, x.layout, matrix) * m;
        // Tasks own rows of weights, so they fill the transpose of the output.
        let mut by_row = vec![0.0; m * n];
        by_row.par_chunks_mut(ROWS * n).enumerate().for_each(|(task, sums)| {
            let (mut codes, mut weights) = (Codes::default(), vec![0.0; k]);
            for (row, sums) in sums.chunks_mut(n).enumerate() {
                expand(kernels, w, first_row + task * ROWS + row, &mut codes, &mut weights);
                kernels.dots(&weights, &tokens, sums);
            }
        });
        for (token, out) in out.chunks_mut(m).enumerate() {
            out.iter_mut().zip(by_row[token..].iter().step_by(n)).for_each(|(out, sum)| *out = *sum);
        }
    });
}
