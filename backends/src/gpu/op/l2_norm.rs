//! Rows divided by their length.

use conform_ops::l2_norm::epsilon;

use super::{Plan, rms_norm::normalize};

pub(super) fn plan(plan: &mut Plan) {
    normalize(plan, 1.0, 0.0, epsilon(&plan.problem.case).powi(2));
}
