//! Reading a tensor of any type on the device.

use conform_ops::{DType, codebook};

use super::{Dispatch, Plan, Tensor, source};
use crate::FP4;

pub(super) fn codebook(plan: &mut Plan, dtype: DType) -> Tensor {
    plan.table(match dtype {
        DType::IQ1_S | DType::IQ1_M => &codebook::IQ1,
        DType::IQ2_XXS => &codebook::IQ2_XXS,
        DType::IQ2_XS => &codebook::IQ2_XS,
        DType::IQ2_S => &codebook::IQ2_S,
        DType::IQ3_XXS => &codebook::IQ3_XXS,
        DType::IQ3_S => &codebook::IQ3_S,
        DType::IQ4_NL | DType::IQ4_XS => &codebook::IQ4,
        DType::MXFP4 | DType::NVFP4 => &FP4,
        _ => return Tensor::ABSENT,
    })
}

/// Gives a kernel the tensor `w` and the function `four_weights`, with the decoder of its type.
pub(super) fn bind(plan: &mut Plan, dispatch: Dispatch, w: Tensor) -> Dispatch {
    let dispatch = dispatch.read("w", w).read("codebook", codebook(plan, w.dtype)).count("k", w.shape[0]);
    match w.dtype.is_quantized() {
        true => Dispatch { decoder: Some(w.dtype), ..dispatch.include(source!("blocks")) },
        false => dispatch.include(source!("floats")),
    }
}

/// Decodes the rows of `from` into `to`, which holds floats. `ids` picks the row in dimension 1.
pub(super) fn convert(plan: &mut Plan, from: Tensor, ids: Option<Tensor>, to: Tensor) {
    let [len, rows, matrices, outer] = to.shape;
    let dispatch = Dispatch::over(source!("convert"), [len.div_ceil(4), rows, matrices, outer]);
    let dispatch = bind(plan, dispatch, from).maybe("ids", ids).write("out", to);
    plan.run(dispatch);
}

/// A contiguous copy in a float type.
pub(super) fn converted(plan: &mut Plan, from: Tensor, dtype: DType) -> Tensor {
    let to = plan.scratch(dtype, from.shape);
    convert(plan, from, None, to);
    to
}
