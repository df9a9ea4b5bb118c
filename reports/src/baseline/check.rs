//! Holds a report against a baseline.

use std::collections::{BTreeMap, HashSet};

use conform_ops::Suite;

use super::{Baseline, Entry};
use crate::{
    CaseResult, Change, Deviation, Report, Target, Verdict, facts::qualified, format::is_host, id::Id, revision,
};

/// Which deviations are reported and do not fail the run. Those about hazards go by the report's `fail_on`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Leniency {
    /// None.
    #[default]
    Strict,
    /// Known findings that now pass.
    AllowFixed,
}

/// A deviation of one result.
struct Departure {
    change: Change,
    text: String,
    is_allowed: bool,
}

/// One report against one baseline.
struct Check<'a> {
    baseline: &'a Baseline,
    report: &'a Report,
    leniency: Leniency,
    /// The cases that the suite gained after the baseline's revision.
    later: HashSet<String>,
    /// If the report is of a later revision, the cases of the baseline's.
    earlier: Option<HashSet<String>>,
}

impl Baseline {
    fn place(&self, entry: &Entry) -> String {
        format!("{}:{}", self.name, entry.line)
    }
}

impl<'a> Check<'a> {
    fn is_same_seed(&self) -> bool {
        self.baseline.seed.is_none_or(|seed| seed == self.report.seed)
    }

    fn expected(&self, entry: &Entry) -> String {
        format!("{} expects {}", self.baseline.place(entry), entry.expectation())
    }

    /// Whether a result is of a case that the baseline could not know, or is wrong only after one.
    fn is_later(&self, result: &CaseResult) -> bool {
        self.later.contains(&result.case) || result.after.iter().any(|case| self.later.contains(case))
    }

    /// Whether conform's own corrections since the baseline may be all that sets a result apart from an entry.
    fn may_be_corrected(&self, entry: &Entry, result: &CaseResult) -> bool {
        let Some(earlier) = &self.earlier else { return false };
        // The suites were calibrated on processors, so a failure of theirs that ends there was the build's.
        let was_sound = is_host(&result.target)
            && earlier.contains(&result.case)
            && (entry.verdict, entry.cause.as_deref()) == (Verdict::Fail, Some("unknown"));
        revision::may_correct(entry.verdict, entry.cause.as_deref(), result)
            && !(was_sound && result.verdict == Verdict::Pass)
    }

    /// Allows a departure from an entry that is conform's doing, and says so.
    fn with_corrections(&self, departure: Departure, entry: &Entry, result: &CaseResult) -> Departure {
        if !self.may_be_corrected(entry, result) {
            return departure;
        }
        let text = format!("{}; conform's rules have changed since, so renew the baseline", departure.text);
        Departure { text, is_allowed: true, ..departure }
    }

    fn fixed(&self, entry: &Entry, result: &CaseResult, text: String) -> Departure {
        let expected = CaseResult { verdict: entry.verdict, cause: entry.cause.clone(), ..result.clone() };
        let is_allowed = self.leniency == Leniency::AllowFixed || !self.report.counts(&expected);
        self.with_corrections(Departure { change: Change::Fixed, text, is_allowed }, entry, result)
    }

    /// That of a result that did not pass, and is in no entry that expects it. `covering` are those that have its case.
    fn unexpected(&self, covering: &[&Entry], result: &CaseResult) -> Departure {
        let (verdict, cause) = (result.verdict, result.cause.as_deref());
        let found = qualified(verdict, cause.or(result.detail.as_deref()));
        let is_allowed = verdict.is_tested() && !self.report.counts(result);
        let firm = covering.iter().find(|entry| entry.cause.is_some() && !entry.is_partial);
        let change = if verdict.is_tested() { Change::New } else { Change::Untested };
        if self.is_later(result) {
            return Departure { change, text: format!("{found}; not yet in the baseline"), is_allowed: true };
        }
        let departure = match firm {
            _ if !verdict.is_tested() => Departure { change, text: found, is_allowed },
            Some(entry) => {
                let text = format!("{found}, where {}", self.expected(entry));
                Departure { change: Change::Changed, text, is_allowed }
            }
            None => {
                let id = Id::new(&result.case);
                let is_near = |entry: &&Entry| {
                    entry.target.matches(&result.target) && entry.expects(verdict, cause) && entry.covers(&id)
                };
                let near = self.baseline.entries.iter().find(is_near).map(|entry| self.baseline.place(entry));
                let hint = near.map(|place| format!("; {place} has it for another device or driver"));
                Departure { change, text: found + &hint.unwrap_or_default(), is_allowed }
            }
        };
        // The entry of a race takes in a whole op, and says nothing of any one case.
        match firm.or(covering.iter().find(|entry| entry.verdict != Verdict::Flaky)) {
            Some(entry) => self.with_corrections(departure, entry, result),
            None => departure,
        }
    }

    fn departure(&self, own: &[&Entry], result: &CaseResult) -> Option<Departure> {
        let id = Id::new(&result.case);
        let covering: Vec<&Entry> = own.iter().copied().filter(|entry| entry.covers(&id)).collect();
        let is_expected = covering.iter().any(|entry| entry.expects(result.verdict, result.cause.as_deref()));
        match result.verdict {
            _ if is_expected => None,
            Verdict::Pass | Verdict::Unsupported if self.is_later(result) => None,
            Verdict::Pass => {
                let firm = covering.iter().find(|entry| entry.cause.is_some() && !entry.is_partial)?;
                let is_flaky = covering.iter().any(|entry| entry.verdict == Verdict::Flaky);
                let text = format!("pass, where {}", self.expected(firm));
                (self.is_same_seed() && !is_flaky).then(|| self.fixed(firm, result, text))
            }
            _ => Some(self.unexpected(&covering, result)),
        }
    }

    /// The results of an entry that expects only some to be wrong, if none is and none was left out of the run.
    fn outlived(&self, entry: &Entry, results: &[&'a CaseResult]) -> Vec<&'a CaseResult> {
        let is_covered = |result: &&CaseResult| !self.is_later(result) && entry.covers(&Id::new(&result.case));
        let (report, covered) = (self.report, Vec::from_iter(results.iter().copied().filter(is_covered)));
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
        let listed = revision::ids(suite, self.baseline.revision);
        if listed.iter().any(|case| !ran.contains(case) && entry.covers(&Id::new(case))) { Vec::new() } else { covered }
    }

    fn departures(&self, target: &Target) -> Vec<(&'a CaseResult, Departure)> {
        let own: Vec<&Entry> = self.baseline.entries.iter().filter(|entry| entry.applies_to(target)).collect();
        let mut results: Vec<_> =
            self.report.results.iter().filter(|one| one.target == target.name && !one.is_pending()).collect();
        // A baseline says nothing of which cases of a hunt must run, or must stay wrong.
        results.retain(|result| self.report.hunt.is_none() || result.verdict.is_finding());
        // A case that was named twice is not fixed while it is wrong once.
        let wrong: HashSet<_> = results.iter().filter(|one| one.verdict.is_finding()).map(|one| &one.case).collect();
        results.retain(|result| result.verdict != Verdict::Pass || !wrong.contains(&result.case));
        let single = results.iter().filter_map(|result| Some((*result, self.departure(&own, result)?)));
        let mut departures: Vec<_> = single.collect();
        for entry in own.iter().filter(|entry| entry.cause.is_some() && (entry.is_partial || !self.is_same_seed())) {
            let place = self.baseline.place(entry);
            let text = format!("all pass, where {place} expects some to be {}", entry.expectation());
            let outlived = self.outlived(entry, &results).into_iter();
            departures.extend(outlived.map(|result| (result, self.fixed(entry, result, text.clone()))));
        }
        departures
    }

    fn deviations(&self) -> Vec<Deviation> {
        let mut groups = BTreeMap::<_, Vec<String>>::new();
        for (result, departure) in self.report.targets.iter().flat_map(|target| self.departures(target)) {
            let Departure { change, text, is_allowed } = departure;
            let kind = (is_allowed, change, result.target.clone(), result.op.clone(), text);
            groups.entry(kind).or_default().push(result.case.clone());
        }
        let deviation =
            |((allowed, change, target, op, text), cases)| Deviation { change, target, op, text, allowed, cases };
        groups.into_iter().map(deviation).collect()
    }
}

impl Baseline {
    /// Sets the report's deviations and what it left out, and marks the findings that are expected.
    pub fn check(&self, report: &mut Report, leniency: Leniency) {
        let later = revision::later_cases(report, self.revision);
        let earlier = (self.revision < report.revision()).then(|| revision::ids(Suite::Large, self.revision));
        let check = Check { baseline: self, report, leniency, later, earlier };
        let deviations = check.deviations();
        let later_results = report.results.iter().filter(|result| check.later.contains(&result.case)).count();
        report.deviations = Some(deviations);
        report.later_results = (later_results > 0).then_some(later_results);
        report.set_left_out(self.absent_targets(report));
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
        self.later_results = None;
        self.findings.iter_mut().for_each(|finding| finding.baseline = None);
        self.note_left_out();
    }
}
