//! Holds a report against a baseline.

use std::collections::{BTreeMap, HashSet};

use conform_ops::{Op, Suite};

use super::{Baseline, Entry};
use crate::{CaseResult, Change, Deviation, Report, Target, Verdict, facts::qualified, id::Id};

/// Which deviations are reported and do not fail the run. Those about hazards go by the report's `fail_on`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Leniency {
    /// None.
    #[default]
    Strict,
    /// Known findings that now pass.
    AllowFixed,
}

/// A deviation of one result: its kind, its text, and the verdict that decides whether it counts.
type Departure = (Change, String, Verdict);

impl Baseline {
    fn place(&self, entry: &Entry) -> String {
        format!("{}:{}", self.name, entry.line)
    }

    fn departure(&self, own: &[&Entry], result: &CaseResult, is_same_seed: bool) -> Option<Departure> {
        let (id, verdict, cause) = (Id::new(&result.case), result.verdict, result.cause.as_deref());
        let covering: Vec<&Entry> = own.iter().copied().filter(|entry| entry.covers(&id)).collect();
        if covering.iter().any(|entry| entry.expects(verdict, cause)) {
            return None;
        }
        let firm = covering.iter().find(|entry| entry.cause.is_some() && !entry.is_partial);
        let is_flaky = covering.iter().any(|entry| entry.verdict == Verdict::Flaky);
        let expected = |entry: &Entry| format!("{} expects {}", self.place(entry), entry.expectation());
        let found = qualified(verdict, cause.or(result.detail.as_deref()));
        match firm {
            Some(entry) if verdict == Verdict::Pass && is_same_seed && !is_flaky => {
                Some((Change::Fixed, format!("pass, where {}", expected(entry)), entry.verdict))
            }
            _ if verdict == Verdict::Pass => None,
            _ if !verdict.is_tested() => Some((Change::Untested, found, Verdict::Fail)),
            Some(entry) => Some((Change::Changed, format!("{found}, where {}", expected(entry)), verdict)),
            None => {
                let is_near = |entry: &&Entry| {
                    entry.target.matches(&result.target) && entry.expects(verdict, cause) && entry.covers(&id)
                };
                let near = self.entries.iter().find(is_near);
                let hint = near.map(|entry| format!("; {} has it for another device or driver", self.place(entry)));
                Some((Change::New, found + &hint.unwrap_or_default(), verdict))
            }
        }
    }

    /// The results of an entry that expects only some to be wrong, if none is and none was left out of the run.
    fn outlived<'a>(entry: &Entry, report: &Report, results: &[&'a CaseResult]) -> Vec<&'a CaseResult> {
        let covered: Vec<_> = results.iter().copied().filter(|result| entry.covers(&Id::new(&result.case))).collect();
        // What provokes a victim of history may be any case.
        let is_filtered = report.suite.is_none()
            || report
                .plan
                .as_ref()
                .is_none_or(|plan| plan.shard.is_some() || !plan.ops.is_empty() || !plan.types.is_empty());
        if covered.is_empty()
            || covered.iter().any(|result| result.verdict != Verdict::Pass)
            || (is_filtered && entry.cause.as_deref() == Some(CaseResult::HISTORY))
        {
            return Vec::new();
        }
        let ran: HashSet<&String> = covered.iter().map(|result| &result.case).collect();
        let suite =
            report.suite.as_ref().and_then(|name| name.parse().ok()).unwrap_or(Suite::Standard).max(Suite::Standard);
        let mut listed = Op::all().flat_map(|op| suite.cases(op)).map(|case| case.to_string());
        if listed.any(|case| !ran.contains(&case) && entry.covers(&Id::new(&case))) { Vec::new() } else { covered }
    }

    fn departures<'a>(&self, report: &'a Report, target: &Target) -> Vec<(&'a CaseResult, Departure)> {
        let own: Vec<&Entry> = self.entries.iter().filter(|entry| entry.applies_to(target)).collect();
        let results: Vec<_> =
            report.results.iter().filter(|one| one.target == target.name && !one.is_pending()).collect();
        let is_same_seed = self.seed.is_none_or(|seed| seed == report.seed);
        let single = results.iter().filter_map(|result| Some((*result, self.departure(&own, result, is_same_seed)?)));
        let mut departures: Vec<_> = single.collect();
        for entry in own.iter().filter(|entry| entry.cause.is_some() && (entry.is_partial || !is_same_seed)) {
            let text = format!("all pass, where {} expects some to be {}", self.place(entry), entry.expectation());
            let outlived = Self::outlived(entry, report, &results).into_iter();
            departures.extend(outlived.map(|result| (result, (Change::Fixed, text.clone(), entry.verdict))));
        }
        departures
    }

    /// Sets the report's deviations, and marks the findings that are expected.
    pub fn check(&self, report: &mut Report, leniency: Leniency) {
        let mut groups = BTreeMap::<_, Vec<String>>::new();
        for (result, (change, text, verdict)) in
            report.targets.iter().flat_map(|target| self.departures(report, target))
        {
            let allowed = !report.counts(verdict) || (change == Change::Fixed && leniency == Leniency::AllowFixed);
            groups
                .entry((allowed, change, result.target.clone(), result.op.clone(), text))
                .or_default()
                .push(result.case.clone());
        }
        let deviation =
            |((allowed, change, target, op, text), cases)| Deviation { change, target, op, text, allowed, cases };
        report.deviations = Some(groups.into_iter().map(deviation).collect());
        for finding in &mut report.findings {
            let target = report.targets.iter().find(|target| target.name == finding.smallest.target);
            let entry = target.and_then(|target| self.entry_for(target, finding));
            finding.baseline = entry.map(|entry| match entry.remark() {
                remark if remark.is_empty() => format!("expected by {}", self.place(entry)),
                remark => format!("expected by {}: {remark}", self.place(entry)),
            });
        }
    }
}

impl Report {
    /// Forgets what it was held against.
    pub fn drop_baseline(&mut self) {
        self.deviations = None;
        self.findings.iter_mut().for_each(|finding| finding.baseline = None);
    }
}
