//! The softmax of scaled and masked rows.

use conform_ops::soft_max::Params;

use super::{Dispatch, LANES, Plan, source};

pub(super) fn plan(plan: &mut Plan) {
    let (Params { scale, max_bias, .. }, [x]) = (Params::of(&plan.problem.case), plan.inputs());
    let [kv, n, heads, seqs] = x.shape;
    let dispatch = Dispatch::new(source!("soft_max"), [1, n, heads, seqs])
        .read("x", x)
        .maybe("mask", plan.named("mask"))
        .maybe("sinks", plan.named("sinks"))
        .write("out", plan.output(0))
        .count("kv", kv)
        .float("scale", scale)
        .float("max_bias", max_bias);
    plan.run(dispatch.looping(3 * kv.div_ceil(LANES) + 64));
}
