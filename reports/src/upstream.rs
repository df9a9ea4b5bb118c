//! The catalogue of what llama.cpp is known to get wrong.
//!
//! It covers results, and a finding only through all of its results, so one known case cannot carry an unknown one.

use std::{collections::HashMap, sync::LazyLock};

use conform_ops::Case;

use crate::{Baseline, CaseResult, Finding, Report, Target, Verdict, baseline::Entry, id::Id};

static CATALOGUE: LazyLock<Baseline> = LazyLock::new(|| {
    Baseline::parse(include_str!("../upstream.toml"), "upstream.toml").expect("the list that we ship is valid")
});

fn entry<'a>(catalogue: &'a Baseline, target: &Target, result: &CaseResult) -> Option<&'a Entry> {
    if !result.verdict.is_finding() || !target.name.starts_with("ggml:") {
        return None;
    }
    // An RPC server tells neither its backend, its version nor how it was built. The driver is that of the client.
    let is_remote = target.name.starts_with("ggml:RPC");
    let id = Id::new(&result.case);
    catalogue.entries().find(|entry| {
        entry.expects(result.verdict, result.cause.as_deref())
            && entry.applies_to(target)
            && (!is_remote || entry.is_for_every_build())
            && entry.covers(&id)
    })
}

impl CaseResult {
    /// Whether llama.cpp is known to get this case wrong in this way, on such a target.
    pub fn is_known_upstream(&self, target: &Target) -> bool {
        entry(&CATALOGUE, target, self).is_some()
    }
}

impl Target {
    /// Whether llama.cpp is known to have this verdict on such a target for cases like this one, whatever the cause.
    #[doc(hidden)]
    pub fn is_known_for(&self, verdict: Verdict, case: &Case) -> bool {
        let mut entries = CATALOGUE.entries().filter(|entry| entry.verdict == verdict && entry.applies_to(self));
        entries.any(|entry| entry.covers(&Id::new(&case.to_string())))
    }
}

/// The wrong results of each target and case. A case that was named twice may have two.
type Wrong<'a> = HashMap<(&'a str, &'a str), Vec<&'a CaseResult>>;

fn label(finding: &mut Finding, catalogue: &Baseline, target: &Target, wrong: &Wrong) {
    let own = &finding.smallest;
    let entry_of = |case: &String| {
        let results = wrong.get(&(&target.name[..], &case[..])).into_iter().flatten();
        let result = results.min_by_key(|result| (result.verdict != own.verdict, result.cause != own.cause));
        entry(catalogue, target, result?)
    };
    let entries: Vec<Option<&Entry>> = finding.cases.iter().map(entry_of).collect();
    let uncovered = finding.cases.iter().zip(&entries).filter(|(_, entry)| entry.is_none());
    let uncovered: Vec<String> = uncovered.map(|(case, _)| case.clone()).collect();
    let first = entries.iter().flatten().next();
    finding.upstream = first.filter(|_| uncovered.is_empty()).map(|entry| entry.remark());
    finding.new_cases = if first.is_some() { uncovered } else { Vec::new() };
}

impl Report {
    /// Says of each finding what the catalogue knows of it.
    pub(crate) fn label_findings(&mut self) {
        let mut wrong = Wrong::new();
        for result in self.results.iter().filter(|result| result.verdict.is_finding()) {
            wrong.entry((&result.target, &result.case)).or_default().push(result);
        }
        for finding in &mut self.findings {
            if let Some(target) = self.targets.iter().find(|target| target.name == finding.smallest.target) {
                label(finding, &CATALOGUE, target, &wrong);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn target(name: &str) -> Target {
        let (description, driver) = ("Card".to_owned(), "ggml 0.25.3".to_owned());
        Target { name: name.to_owned(), description, driver, ..Target::default() }
    }

    fn remark(keys: &str, target: &Target) -> Option<String> {
        let text = format!("[[known]]\ncases = 'mul_mat'\nverdict = 'hazard'\ncause = 'f16-overflow'\n{keys}");
        let result = CaseResult::new(&target.name, "mul_mat/n=9", Verdict::Hazard);
        let result = CaseResult { cause: Some("f16-overflow".to_owned()), ..result };
        entry(&Baseline::parse(&text, "catalogue").unwrap(), target, &result).map(Entry::remark)
    }

    #[test]
    fn an_entry_says_how_it_was_confirmed() {
        let remark = remark("confirmed = 'stand-in'\nnote = 'Sums are f16.'", &target("ggml:CUDA0"));
        assert_eq!(remark.unwrap(), "Seen on a stand-in: Sums are f16.");
    }

    #[test]
    fn an_entry_is_not_for_a_build_that_has_or_may_have_its_feature() {
        let (keys, usual) = ("unless_feature = 'FORCE_CUBLAS'", target("ggml:CUDA0"));
        let forced = Target { build_features: [("FORCE_CUBLAS".to_owned(), "1".to_owned())].into(), ..usual.clone() };
        let undescribed = Target { description: String::new(), ..usual.clone() };
        let applies = [usual, forced, undescribed].map(|target| remark(keys, &target).is_some());
        assert_eq!(applies, [true, false, false]);
    }

    #[test]
    fn only_what_every_build_has_is_known_of_an_rpc_server_and_nothing_of_our_kernels() {
        let entries = ["", "target = 'ggml:CPU*'", "driver = 'ggml 0.25.*'", "unless_feature = 'FORCE_CUBLAS'"];
        assert_eq!(entries.map(|keys| remark(keys, &target("ggml:RPC0")).is_some()), [true, false, false, false]);
        assert_eq!(remark("", &target("cuda:0")), None);
    }
}
