//! Products: each invocation decodes one row of weights and multiplies it with a few tokens.

use conform_ops::{DType, Problem, codebook};

use super::{MAX_ITERATIONS, Plan, WORKGROUP, placement, words};
use crate::GUARD_BYTES;

fn codebook(dtype: DType) -> Option<&'static [i8]> {
    Some(match dtype {
        DType::IQ1_S | DType::IQ1_M => &codebook::IQ1,
        DType::IQ2_XXS => &codebook::IQ2_XXS,
        DType::IQ2_XS => &codebook::IQ2_XS,
        DType::IQ2_S => &codebook::IQ2_S,
        DType::IQ3_XXS => &codebook::IQ3_XXS,
        DType::IQ3_S => &codebook::IQ3_S,
        DType::IQ4_NL | DType::IQ4_XS => &codebook::IQ4,
        _ => return None,
    })
}

pub(super) fn plan(problem: &Problem) -> Plan {
    let (w, x) = (&problem.inputs[0].layout, &problem.inputs[1].layout);
    let ([k, m, ..], [_, n, inner, outer]) = (w.shape, x.shape);
    let tokens = if n == 1 { 1 } else { 8 };
    let choices = format!(
        "const BLOCK_LEN = {}u;\nconst BLOCK_BYTES = {}u;\nconst X_IS_F16 = {};\nconst TOKENS = {tokens}u;\n\
         fn decode(block: u32, i: u32) -> vec4<f32> {{ return decode_{}(block, i); }}\n",
        w.dtype.block_len(),
        w.dtype.block_bytes(),
        x.dtype == DType::F16,
        w.dtype,
    );
    // An iteration takes four weights.
    let span = 4 * MAX_ITERATIONS;
    let dispatch = |first: usize| {
        let batch = [inner, inner / w.shape[2], outer / w.shape[3], inner * outer];
        words(&[[m, n, first, k.min(first + span)], batch, placement(w), placement(x), [GUARD_BYTES / 4, 0, 0, 0]])
    };
    Plan {
        source: [&choices, include_str!("shaders/decode.wgsl"), include_str!("shaders/mul_mat.wgsl")].concat(),
        table: codebook(w.dtype).map(|book| bytemuck::cast_slice(book).to_vec()),
        workgroups: m.div_ceil(WORKGROUP) * n.div_ceil(tokens) * inner * outer,
        dispatches: (0..k).step_by(span).map(dispatch).collect(),
    }
}
