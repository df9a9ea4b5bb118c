//! A report that is small enough to publish.

use std::collections::{BTreeMap, HashMap};

use crate::{CaseResult, Omitted, Report, Verdict, id::Id};

impl Report {
    /// Keeps the wrong results, and for each target, op and other verdict one that stands for the rest, which are
    /// only counted. Among passes that is the one nearest its limit.
    pub fn compact(&mut self) {
        let kind = |result: &CaseResult| (result.target.clone(), result.op.clone(), result.verdict);
        let closeness =
            |result: &CaseResult| result.measurement.as_ref().map_or(0.0, |found| found.error / found.limit);
        let mut examples = HashMap::new();
        for (index, result) in self.results.iter().enumerate() {
            let example = examples.entry(kind(result)).or_insert(index);
            if closeness(result) > closeness(&self.results[*example]) {
                *example = index;
            }
        }
        let mut omitted = BTreeMap::<(String, String, Verdict), BTreeMap<String, u32>>::new();
        for (index, result) in std::mem::take(&mut self.results).into_iter().enumerate() {
            if result.verdict.is_finding() || examples[&kind(&result)] == index {
                self.results.push(result);
            } else {
                let types = omitted.entry(kind(&result)).or_default();
                *types.entry(Id::new(&result.case).types()[0].to_owned()).or_default() += 1;
            }
        }
        self.omitted.extend(omitted.into_iter().map(|((target, op, verdict), types)| Omitted {
            target,
            op,
            verdict,
            types,
        }));
    }

    /// Why the report will not do where every result is needed, if so.
    pub fn lacks_results(&self) -> Option<&'static str> {
        match self.complete {
            false => Some("it is incomplete; `conform run --resume` finishes it"),
            true => (!self.omitted.is_empty()).then_some("it is compact, and does not list every result"),
        }
    }
}
