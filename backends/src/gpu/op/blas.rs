//! A product by a BLAS library, on operands that our kernels have decoded.

use conform_ops::DType;

use super::{Compute, Plan, Tensor, weights};
use crate::gpu::{Gemm, plan::Step};

pub(super) fn product(plan: &mut Plan, compute: Compute, [w, x, out]: [Tensor; 3]) {
    let dtype = if compute == Compute::F16 { DType::F16 } else { DType::F32 };
    let [w, x] = [w, x].map(|operand| weights::converted(plan, operand, dtype));
    let sums = if dtype == out.dtype { out } else { plan.scratch(dtype, out.shape) };
    // Consecutive matrices of x share their weights, so together they are one matrix of more tokens.
    let ([k, m, batch, weights_outer], [_, n, matrices, outer]) = (w.shape, x.shape);
    let tokens = n * matrices / batch;
    for index in 0..outer {
        let slice = |tensor: Tensor, index: usize, len: usize, rows: usize| {
            tensor.part(index * len * rows * batch, [len, rows, batch, 1])
        };
        let a = slice(w, index / (outer / weights_outer), k, m);
        let gemm = Gemm { compute, a, b: slice(x, index, k, tokens), c: slice(sums, index, m, tokens) };
        plan.steps.push(Step::Gemm(Box::new(gemm)));
    }
    if dtype != out.dtype {
        weights::convert(plan, sums, None, out);
    }
}
