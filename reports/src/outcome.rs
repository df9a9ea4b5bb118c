//! What a report comes to. Every renderer and the exit code go by this.

use std::collections::{BTreeMap, HashSet};

use crate::{Answer, CaseResult, Deviation, Diagnosis, Finding, Report, Verdict, text::count};

/// A report in one word.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    /// Something was tested, and nothing counts against it.
    Clean,
    /// It has findings that count, or differs from its baseline.
    Findings,
    /// It is incomplete, or something that had to be tested was not.
    Untested,
}

impl Report {
    /// Whether a result fails a run that has no baseline.
    pub(crate) fn counts(&self, result: &CaseResult) -> bool {
        match self.fail_on.as_deref() {
            _ if !result.verdict.is_finding() => false,
            Some("fail") => result.verdict != Verdict::Hazard,
            Some("new") => !self.target(&result.target).is_some_and(|target| result.is_known_upstream(target)),
            _ => true,
        }
    }

    /// The deviations from the baseline that fail the run.
    pub(crate) fn objections(&self) -> impl Iterator<Item = &Deviation> {
        self.deviations.iter().flatten().filter(|deviation| !deviation.allowed)
    }

    pub(crate) fn results_with(&self, wanted: impl Fn(Verdict) -> bool) -> usize {
        let omitted = self.omitted.iter().filter(|row| wanted(row.verdict)).flat_map(|row| row.types.values());
        self.results.iter().filter(|result| wanted(result.verdict)).count()
            + omitted.map(|&count| count as usize).sum::<usize>()
    }

    /// Why the report cannot be called clean even without findings, if so.
    pub fn gap(&self) -> Option<&str> {
        if let Some(diagnosis) = &self.diagnosed {
            return (diagnosis.answer == Answer::Undecided).then_some(&diagnosis.summary);
        }
        match &self.untested {
            _ if !self.complete => Some("the run did not finish"),
            Some(reason) => Some(reason),
            None => (self.results_with(Verdict::is_tested) == 0)
                .then_some("nothing was tested: every case was unsupported or skipped"),
        }
    }

    /// What it comes to.
    pub fn outcome(&self) -> Outcome {
        let has_failed = match self.deviations {
            Some(_) => self.objections().next().is_some(),
            None if self.diagnosed.is_some() => self.diagnosed.as_ref().is_some_and(Diagnosis::is_fault),
            // The catalogue covers a finding only if it covers each of its results.
            None if self.fail_on.as_deref() == Some("new") => self.results.iter().any(|result| self.counts(result)),
            None => self.findings.iter().any(|finding| self.counts(&finding.smallest)),
        };
        match self.gap() {
            _ if has_failed && self.complete => Outcome::Findings,
            Some(_) => Outcome::Untested,
            None => Outcome::Clean,
        }
    }

    /// The outcome as a sentence, in two parts: the first is for emphasis.
    pub(crate) fn headline(&self) -> (String, String) {
        if let Some(diagnosis) = &self.diagnosed {
            return (format!("Diagnosis: {}", diagnosis.answer), ".".to_owned());
        }
        let (findings, objections) = (self.findings.len(), self.objections().count());
        let (tested, not_run) =
            (self.results_with(Verdict::is_tested), self.results_with(|verdict| !verdict.is_tested()));
        let is_all_known = self.findings.iter().all(|finding| finding.baseline.is_some());
        let is_for_news = self.fail_on.as_deref() == Some("new");
        let news = self.findings.iter().filter(|finding| finding.upstream.is_none()).count();
        let head = match self.outcome() {
            Outcome::Untested if self.complete => format!("Could not test everything: {}", count(findings, "finding")),
            Outcome::Untested => format!("Incomplete: {} so far", count(findings, "finding")),
            Outcome::Findings if objections > 0 => format!("{} from the baseline", count(objections, "deviation")),
            Outcome::Findings if is_for_news && news < findings => {
                format!("{}, {news} of them new,", count(findings, "finding"))
            }
            Outcome::Findings => count(findings, "finding"),
            Outcome::Clean if findings == 0 => "No findings".to_owned(),
            Outcome::Clean if is_all_known => format!("{}, all in the baseline,", count(findings, "finding")),
            Outcome::Clean if self.deviations.is_some() => {
                format!("{}, in the baseline or allowed,", count(findings, "finding"))
            }
            Outcome::Clean if is_for_news => format!("{}, all known upstream,", count(findings, "finding")),
            Outcome::Clean => format!("{}, allowed by --fail-on fail,", count(findings, "hazard")),
        };
        let planned = self.plan.as_ref().map_or(0, |plan| plan.cases.saturating_mul(self.targets.len()));
        let not_run = not_run.max(planned.saturating_sub(tested));
        let mut rest = if not_run > 0 { format!("; {not_run} more did not run") } else { String::new() };
        rest.extend(self.later_results.map(|later| format!("; not yet in the baseline: {later}")));
        (head, format!(" in {}{rest}.", count(tested, if self.trace.is_some() { "node" } else { "result" })))
    }

    /// Gives a finding to the wrong results that have none, as in the report of a run that was killed.
    pub(crate) fn group_strays(&mut self) {
        let listed = self.findings.iter().flat_map(|one| one.cases.iter().map(|case| (&one.smallest.target, case)));
        let listed: HashSet<_> = listed.collect();
        let mut groups = BTreeMap::<_, Vec<&CaseResult>>::new();
        for result in self.results.iter().filter(|result| result.verdict.is_finding()) {
            if !listed.contains(&(&result.target, &result.case)) {
                groups.entry((&result.target, &result.op, result.verdict, &result.cause)).or_default().push(result);
            }
        }
        let seed = self.seed.to_string();
        let strays = groups.into_values().map(|results| {
            let first = results.iter().min_by_key(|result| result.case.len()).expect("a group has a member");
            let ids = first.after.iter().chain([&first.case]).map(String::as_str);
            let lib = first.target.starts_with("ggml:").then_some(["--lib", "DIR"]).into_iter().flatten();
            let rpc = first.target.starts_with("ggml:RPC").then_some(["--rpc", "SERVERS"]).into_iter().flatten();
            let words = ids.chain(["--backend", &first.target, "--seed", &seed]).chain(lib).chain(rpc);
            let words = words.chain(self.require.iter().flat_map(|class| ["--require", class])).map(shell_word);
            let reproduce = format!("conform run {}", words.collect::<Vec<_>>().join(" "));
            let cases = results.iter().map(|result| result.case.clone()).collect();
            Finding { out_of_time: true, ..Finding::new((*first).clone(), cases, reproduce) }
        });
        let strays: Vec<Finding> = strays.collect();
        self.findings.extend(strays);
    }
}

fn shell_word(word: &str) -> String {
    let is_bare = word.chars().all(|c| c.is_ascii_alphanumeric() || "/=,_.:-".contains(c));
    if is_bare { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}
