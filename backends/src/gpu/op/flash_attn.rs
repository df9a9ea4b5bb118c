//! Attention in tiles with an online softmax. A long context is split between workgroups, whose sums are then merged.

use conform_ops::{DType, flash_attn::Params};

use super::{Arithmetic, Dispatch, ITERATIONS, LANES, Plan, source, weights};

/// Queries in a workgroup; the kernel has the same number.
const QUERIES: usize = 4;

pub(super) fn plan(plan: &mut Plan) {
    let (Params { scale, max_bias, softcap, .. }, [q, k, v]) = (Params::of(&plan.problem.case), plan.inputs());
    // A kernel for each of the 784 pairs of types would take an hour to compile.
    let [k, v] = match (k.dtype, v.dtype) {
        (DType::F16, DType::F16) => [k, v],
        _ => [k, v].map(|cache| weights::converted(plan, cache, DType::F32)),
    };
    let ([d, n, heads, seqs], [d_v, kv, kv_heads, _]) = (q.shape, v.shape);
    let per_tile = d + (2 + d_v.div_ceil(LANES)) * (LANES + 8);
    let span = ITERATIONS / per_tile * LANES;
    let (splits, ratio) = (kv.div_ceil(span), heads / kv_heads);
    let sums = plan.scratch(DType::F32, [d_v + 2, splits, heads * n, seqs]);

    let dispatch = Dispatch::new(source!("flash_attn"), [splits, (n * ratio).div_ceil(QUERIES), kv_heads, seqs])
        .read("q", q)
        .read("k", k)
        .read("v", v)
        .maybe("mask", plan.named("mask"))
        .write("sums", sums)
        .counts([("d", d), ("d_v", d_v), ("n", n), ("kv", kv), ("ratio", ratio), ("span", span)])
        .float("scale", scale)
        .float("max_bias", max_bias)
        .float("softcap", softcap)
        .looping(ITERATIONS);
    plan.run(Dispatch { f16_sums: plan.arithmetic == Arithmetic::F16Accumulator, ..dispatch });

    let dispatch = Dispatch::over(source!("flash_attn_merge"), [d_v, heads, n, seqs])
        .read("sums", sums)
        .maybe("sinks", plan.named("sinks"))
        .write("out", plan.output(0))
        .counts([("d_v", d_v), ("splits", splits)]);
    plan.run(dispatch.looping(2 * splits));
}
