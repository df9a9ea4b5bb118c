//! What `gdn` and `ssm_scan` share. The state lives in scratch memory between dispatches, and a snapshot is a copy.

use std::ops::Range;

use super::{Plan, Tensor, weights};

/// Runs the tokens of each part through `advance`, and saves `state` where the output has snapshots of it.
pub(super) fn run(
    plan: &mut Plan,
    state: Tensor,
    state_start: usize,
    snapshots: usize,
    advance: impl Fn(&mut Plan, Range<usize>),
) {
    let parts = conform_ops::gdn::parts(&plan.problem.case);
    let (n, elements) = (parts[parts.len() - 1].end, state.shape.iter().product::<usize>());
    let mut ends: Vec<usize> = parts.iter().map(|part| part.end).chain((1..=n).rev().take(snapshots)).collect();
    ends.sort_unstable();
    ends.dedup();
    let mut first = 0;
    for end in ends {
        advance(plan, first..end);
        if n - end < snapshots {
            let snapshot = plan.output(0).part(state_start + (n - end) * elements, state.shape);
            weights::convert(plan, state, None, snapshot);
        }
        first = end;
    }
}

/// Divides tokens into runs of at most `length`.
pub(super) fn spans(tokens: Range<usize>, length: usize) -> impl Iterator<Item = Range<usize>> {
    tokens.clone().step_by(length).map(move |first| first..tokens.end.min(first + length))
}
