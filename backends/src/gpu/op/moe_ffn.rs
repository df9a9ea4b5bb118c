//! A whole expert layer, from the kernels of its parts.

use conform_ops::{DType, glu::Kind, moe_route::Params};

use super::{Dispatch, Plan, glu, moe_route, mul_mat::activations, mul_mat_id::Routes, source};

pub(super) fn plan(plan: &mut Plan) {
    let ([gate, up, down, x, logits], used) = (plan.inputs(), Params::of(&plan.problem.case).used);
    let ([k, ff, experts, _], n) = (gate.shape, x.shape[1]);
    let [ids, weights] = [DType::I32, DType::F32].map(|dtype| plan.scratch(dtype, [used, n, 1, 1]));
    moe_route::route(plan, logits, ids, weights);
    let routes = Routes::new(plan, ids, experts);

    let [gated, raised, hidden, parts] = [ff, ff, ff, k].map(|len| plan.scratch(DType::F32, [len, used, n, 1]));
    let x = activations(plan, gate.dtype, x.part(0, [k, 1, n, 1]));
    routes.multiply(plan, gate, x, gated);
    routes.multiply(plan, up, x, raised);
    glu::apply(plan, Kind::Swiglu, gated, raised, hidden);
    let hidden = activations(plan, down.dtype, hidden);
    routes.multiply(plan, down, hidden, parts);

    let dispatch = Dispatch::over(source!("weighted_sum"), [k, n, 1, 1]).read("parts", parts).read("weights", weights);
    plan.run(dispatch.write("out", plan.output(0)).counts([("k", k), ("used", used)]));
}
