//! Groups wrong results by what the judge said of them.

use std::collections::{BTreeMap, HashMap};

use conform_ops::{Case, DType, Role, Value};
use conform_reports::{CaseResult, Measurement, Pattern, Verdict};

use super::cause::Confirmed;
use crate::source::bundle::Bundle;

/// What the experiments made of each hazard.
pub(super) type Causes = HashMap<Case, Confirmed>;

/// One wrong result.
pub(super) struct Member<'a> {
    /// Its case, after those that provoke it.
    pub sequence: Vec<Case>,
    pub result: &'a CaseResult,
    /// For a hazard, what the experiments made of it.
    pub confirmed: Option<&'a Confirmed>,
}

impl Member<'_> {
    pub fn case(&self) -> &Case {
        &self.sequence[self.sequence.len() - 1]
    }
}

pub(super) struct Group<'a> {
    /// In the order of [`sort`].
    pub members: Vec<Member<'a>>,
    /// Whether its cause says too little for one fault to be assumed.
    pub may_be_several: bool,
}

/// Puts the best start for a search first: the smallest case, among those that show the fault most plainly.
pub(super) fn sort(members: &mut [Member]) {
    let work = |member: &Member| member.sequence.iter().map(|case| case.cost().work).sum::<f64>();
    // Any change may cure a case that is barely wrong, and data far out of range breaks several things at once.
    let obscurity = |member: &Member| {
        let size = |(_, value): (_, &Value)| if let Value::Int(magnitude) = value { magnitude.abs() } else { 0 };
        let magnitude = member.case().in_role(Role::Magnitude).map(size).max();
        let is_shown_by_another = member.confirmed.is_some_and(|confirmed| confirmed.case != *member.case());
        (is_shown_by_another || is_marginal(member.result), magnitude)
    };
    if members.iter().all(|member| member.case().is_recorded()) {
        // Of a model's nodes, the first that went wrong has its data saved.
        return members.sort_by_key(|member| {
            (!Bundle::holds_data_of(member.case()), member.result.node.as_ref().map(|node| node.graph))
        });
    }
    members.sort_by(|a, b| obscurity(a).cmp(&obscurity(b)).then(work(a).total_cmp(&work(b))));
}

/// Whether a failure is so near its limit that a case with fewer values could pass by luck.
pub(super) fn is_marginal(result: &CaseResult) -> bool {
    let is_near = |found: &Measurement| (found.limit..1.5 * found.limit).contains(&found.error);
    result.verdict == Verdict::Fail && result.measurement.as_ref().is_some_and(is_near)
}

/// `results` has one entry for each case. Victims of history are grouped by the op that provokes them.
pub(super) fn by_cause<'a>(
    cases: &[Case],
    results: &'a [CaseResult],
    causes: &'a Causes,
    foreign: &[DType],
) -> Vec<Group<'a>> {
    let mut groups = BTreeMap::<_, Vec<Member>>::new();
    for (case, result) in cases.iter().zip(results).filter(|(_, result)| result.verdict.is_finding()) {
        let provokers = result.after.iter().filter_map(|id| Case::parse(id, foreign).ok());
        let sequence: Vec<Case> = provokers.chain([case.clone()]).collect();
        // A race shows as whatever it happens to hit.
        let cause = result.cause.as_ref().filter(|_| result.verdict != Verdict::Flaky);
        let node_op = result.node.is_some().then_some(&result.op);
        groups.entry((result.verdict, (sequence[0].op(), node_op), cause)).or_default().push(Member {
            sequence,
            result,
            confirmed: causes.get(case).filter(|_| result.verdict == Verdict::Hazard),
        });
    }
    let group = |((verdict, ..), mut members): ((Verdict, _, _), Vec<Member<'a>>)| {
        sort(&mut members);
        let may_be_several = matches!(verdict, Verdict::Fail | Verdict::Crash) && members[0].sequence.len() == 1;
        Group { members, may_be_several }
    };
    groups.into_iter().map(group).collect()
}

/// The kind of pattern that most members show, if at least a quarter of them do, as the smallest of those shows it.
pub(super) fn usual_pattern(members: &[Member]) -> Option<Pattern> {
    let patterns = || members.iter().filter_map(|member| member.result.pattern.as_ref());
    let count = |pattern: &&Pattern| patterns().filter(|other| other.kind == pattern.kind).count();
    patterns().rev().max_by_key(count).filter(|pattern| 4 * count(pattern) >= members.len()).cloned()
}
