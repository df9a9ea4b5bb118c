//! Rows written into a cache.

use conform_ops::DType;

use super::{Dispatch, Plan, source, weights};

pub(super) fn plan(plan: &mut Plan) {
    let ([x, ids], cache) = (plan.inputs(), plan.output(0));
    let [d, n, seqs, _] = x.shape;
    let bits = match cache.dtype {
        DType::Q8_0 => 8,
        DType::Q5_0 | DType::Q5_1 => 5,
        _ => 4,
    };
    let blocks = d / cache.dtype.block_len();
    let dispatch = Dispatch::over(source!("set_rows"), [blocks, n, seqs, 1])
        .read("x", x)
        .read("ids", ids)
        .maybe("codebook", (cache.dtype == DType::IQ4_NL).then(|| weights::codebook(plan, cache.dtype)))
        .write("out", cache)
        .counts([("blocks", blocks), ("bits", bits)])
        .count("has_minimum", matches!(cache.dtype, DType::Q4_1 | DType::Q5_1).into());
    plan.run(dispatch);
}
