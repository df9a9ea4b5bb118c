//! Gated linear units.

use conform_ops::glu::{ALPHA, Kind, LIMIT, Params};

use super::{Dispatch, Plan, Tensor, source};

pub(super) fn apply(plan: &mut Plan, kind: Kind, gate: Tensor, up: Tensor, out: Tensor) {
    let kind = match kind {
        Kind::Swiglu => 0,
        Kind::Reglu => 1,
        Kind::SwigluOai => 2,
        Kind::Geglu => 3,
        Kind::GegluErf => 4,
        Kind::GegluQuick => 5,
    };
    let dispatch = Dispatch::over(source!("glu"), out.shape).read("gate", gate).read("up", up).write("out", out);
    plan.run(dispatch.counts([("d", out.shape[0]), ("kind", kind)]).float("alpha", ALPHA).float("limit", LIMIT));
}

pub(super) fn plan(plan: &mut Plan) {
    let (Params { kind, swapped, .. }, [first], out) = (Params::of(&plan.problem.case), plan.inputs(), plan.output(0));
    let second = plan.named("up").unwrap_or(first.skipping(out.shape[0]));
    let (gate, up) = if swapped { (second, first) } else { (first, second) };
    apply(plan, kind, gate, up, out);
}
