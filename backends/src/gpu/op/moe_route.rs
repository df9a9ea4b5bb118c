//! The choice of experts.

use conform_ops::moe_route::{Gating, MIN_SUM, Params};

use super::{Dispatch, LANES, Plan, Tensor, source};

pub(super) fn route(plan: &mut Plan, logits: Tensor, ids: Tensor, weights: Tensor) {
    let (Params { used, gating, normalize, scale, .. }, [experts, n, ..]) =
        (Params::of(&plan.problem.case), logits.shape);
    let gating = match gating {
        Gating::Softmax => 0,
        Gating::Sigmoid => 1,
        Gating::LateSoftmax => 2,
        Gating::SqrtSoftplus => 3,
    };
    let dispatch = Dispatch::new(source!("moe_route"), [n, 1, 1, 1])
        .read("logits", logits)
        .maybe("bias", plan.named("bias"))
        .write("ids", ids)
        .write("weights", weights)
        .counts([("experts", experts), ("used", used), ("gating", gating), ("normalize", normalize.into())])
        .float("min_sum", MIN_SUM)
        .float("scale", scale);
    plan.run(dispatch.looping((used + 2) * (experts.div_ceil(LANES) + 48)));
}

pub(super) fn plan(plan: &mut Plan) {
    let [logits] = plan.inputs();
    route(plan, logits, plan.output(0), plan.output(1));
}
