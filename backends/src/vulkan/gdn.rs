//! The recurrent Gated DeltaNet scan: each invocation owns one row of one head's state.

use conform_ops::{Problem, gdn::Params};

use super::{MAX_ITERATIONS, Plan, WORKGROUP, placement, words};
use crate::GUARD_BYTES;

pub(super) fn plan(problem: &Problem) -> Plan {
    let params = Params::of(&problem.case);
    let Params { d, heads, kv_heads, n, seqs, gates, .. } = params;
    // A token takes two passes over a row.
    let span = MAX_ITERATIONS / (2 * d + 3);
    let dispatch = |first: usize| {
        let starts = [GUARD_BYTES / 4, GUARD_BYTES / 4 + params.state_start(), 0, 0];
        let mut vectors = vec![[d, heads, kv_heads, seqs], [n, first, n.min(first + span), gates], starts];
        vectors.extend(problem.inputs.iter().map(|input| placement(&input.layout)));
        words(&vectors)
    };
    Plan {
        source: include_str!("shaders/gdn.wgsl").to_owned(),
        table: None,
        workgroups: d.div_ceil(WORKGROUP) * heads * seqs,
        dispatches: (0..n).step_by(span).map(dispatch).collect(),
    }
}
