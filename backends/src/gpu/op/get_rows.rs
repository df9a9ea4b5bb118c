//! Rows of a table, decoded.

use super::{Plan, weights};

pub(super) fn plan(plan: &mut Plan) {
    let [table, ids] = plan.inputs();
    weights::convert(plan, table, Some(ids), plan.output(0));
}
