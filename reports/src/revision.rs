//! What a later revision of the suites changes: it adds cases, and may correct what an earlier one said of a case.

use std::collections::HashSet;

use conform_ops::{Op, Suite};

use crate::{CaseResult, Report, Verdict};

/// Causes that are seen in memory or on the clock, which no revision judges otherwise.
const BEYOND_DOUBT: [&str; 4] = ["out-of-bounds-write", "input-modified", "resident-overwritten", "hang"];
/// Causes that every revision names when it meets them, so that a result which has one now is not merely renamed.
const ALWAYS_NAMED: [&str; 8] =
    ["unwritten-output", "history", "abort", "segfault", "illegal-instruction", "signal", "exit", "device-error"];

/// The ids of a suite's cases at a revision.
pub(crate) fn ids(suite: Suite, revision: u32) -> HashSet<String> {
    Op::every().flat_map(|op| suite.cases_at(revision, op, &[])).map(|case| case.to_string()).collect()
}

/// The cases that a run has only because its suite has grown since a revision.
pub(crate) fn later_cases(report: &Report, revision: u32) -> HashSet<String> {
    let suite = report.suite.as_ref().and_then(|name| name.parse().ok());
    let Some(suite) = suite.filter(|_| report.revision() > revision) else { return HashSet::new() };
    let mut later = &ids(suite, report.revision()) - &ids(suite, revision);
    report.plan.iter().flat_map(|plan| &plan.named).for_each(|named| _ = later.remove(named));
    later
}

fn gravity(verdict: Verdict) -> u8 {
    match verdict {
        Verdict::Pass | Verdict::Unsupported | Verdict::Skipped => 0,
        Verdict::Hazard => 1,
        Verdict::Fail | Verdict::Flaky => 2,
        Verdict::Crash | Verdict::Timeout => 3,
    }
}

/// Whether a later revision could say this of the very build of which an earlier one said that. It may clear a case,
/// decline it, judge it more mildly or name another cause. It never finds it worse.
pub(crate) fn may_correct(verdict: Verdict, cause: Option<&str>, now: &CaseResult) -> bool {
    let is_among = |causes: &[&str], cause: Option<&str>| cause.is_some_and(|cause| causes.contains(&cause));
    let is_seen_now = is_among(&BEYOND_DOUBT, now.cause.as_deref()) || is_among(&ALWAYS_NAMED, now.cause.as_deref());
    gravity(now.verdict) <= gravity(verdict)
        && !is_among(&BEYOND_DOUBT, cause)
        && !is_seen_now
        && now.verdict != Verdict::Flaky
}
