//! The short convolution before a scan, and the ops that are fused with it.

use conform_ops::ssm_conv::has_silu;

use super::{Dispatch, Plan, source};

pub(super) fn plan(plan: &mut Plan) {
    let ([x, taps], out) = (plan.inputs(), plan.output(0));
    let dispatch = Dispatch::over(source!("ssm_conv"), out.shape)
        .read("x", x)
        .read("taps", taps)
        .maybe("bias", plan.named("bias"))
        .write("out", out)
        .counts([("d", out.shape[0]), ("width", taps.shape[0]), ("has_silu", has_silu(&plan.problem.case).into())]);
    plan.run(dispatch);
}
