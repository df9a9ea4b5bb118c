//! Mamba's selective scan.

use conform_ops::{DType, ssm_scan::Params};

use super::{Dispatch, ITERATIONS, Plan, scan, source, weights};

pub(super) fn plan(plan: &mut Plan) {
    let (params, [slots, x, dt, a, b, c, ids]) = (Params::of(&plan.problem.case), plan.inputs());
    let Params { d, channels, heads, groups, n, seqs, snapshots, .. } = params;
    let (state, len) = (plan.scratch(DType::F32, [d, channels, heads, seqs]), d * channels * heads);
    weights::convert(plan, slots.part(0, [len, params.slots, 1, 1]), Some(ids), state.part(0, [len, seqs, 1, 1]));
    let out = plan.output(0).part(0, [channels, heads, n, seqs]);
    scan::run(plan, state, params.state_start(), snapshots, |plan, tokens| {
        for span in scan::spans(tokens, ITERATIONS / (d + 2)) {
            let dispatch = Dispatch::over(source!("ssm_scan"), [channels * heads, 1, 1, seqs])
                .read("x", x)
                .read("dt", dt)
                .read("a", a)
                .read("b", b)
                .read("c", c)
                .write("state", state)
                .write("out", out)
                .counts([("d", d), ("channels", channels), ("heads", heads), ("group_heads", heads / groups)])
                .counts([("rates", a.shape[0]), ("first", span.start), ("end", span.end)]);
            plan.run(dispatch.looping(span.len() * (d + 2)));
        }
    });
}
