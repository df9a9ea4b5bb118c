//! Rows divided by their root mean square, and the ops that are fused with that.

use conform_ops::rms_norm::epsilon;

use super::{Dispatch, LANES, Plan, source};

/// Divides each row by the root of `max(share * sum of squares + added, least)`.
pub(super) fn normalize(plan: &mut Plan, share: f32, added: f32, least: f32) {
    let [x] = plan.inputs();
    let [d, heads, n, seqs] = x.shape;
    let dispatch = Dispatch::new(source!("norm"), [1, heads, n, seqs])
        .read("x", x)
        .maybe("weight", plan.named("weight"))
        .maybe("addend", plan.named("addend"))
        .write("out", plan.output(0))
        .count("d", d)
        .float("share", share)
        .float("added", added)
        .float("least", least);
    plan.run(dispatch.looping(2 * d.div_ceil(LANES) + 32));
}

pub(super) fn plan(plan: &mut Plan) {
    let [x] = plan.inputs();
    normalize(plan, 1.0 / x.shape[0] as f32, epsilon(&plan.problem.case), 0.0);
}
