//! What a hunt keeps of its results on one target.

use std::collections::{BTreeMap, HashSet};

use conform_ops::{Case, DType};
use conform_reports::{CaseResult, Omitted, Verdict};

/// Results that are not wrong are only counted past this many, so that a hunt of any length fits in memory.
const LISTED: usize = 100_000;

#[derive(Default)]
pub(crate) struct Record {
    pub results: Vec<CaseResult>,
    /// The ids of those that are wrong.
    wrong: HashSet<String>,
    omitted: BTreeMap<(String, String, Verdict), BTreeMap<String, u32>>,
}

impl Record {
    pub(super) fn has_wrong(&self, case: &Case) -> bool {
        self.wrong.contains(&case.to_string())
    }

    pub fn has_findings(&self) -> bool {
        !self.wrong.is_empty()
    }

    /// Gives the result back if it is listed.
    pub(super) fn add(&mut self, case: &Case, result: CaseResult) -> Option<&CaseResult> {
        if result.verdict.is_finding() {
            self.wrong.insert(result.case.clone()).then_some(())?;
        } else if self.results.len() >= LISTED {
            let types = self.omitted.entry((result.target, result.op, result.verdict)).or_default();
            *types.entry(case.types()[0].to_string()).or_default() += 1;
            return None;
        }
        self.results.push(result);
        self.results.last()
    }

    pub fn omitted(&self) -> impl Iterator<Item = Omitted> {
        let rows = self.omitted.clone().into_iter();
        rows.map(|((target, op, verdict), types)| Omitted { target, op, verdict, types })
    }

    /// The case of each result.
    pub fn cases(&self, foreign: &[DType]) -> Vec<Case> {
        self.results.iter().map(|result| Case::parse(&result.case, foreign).expect("it was printed from one")).collect()
    }
}
