//! Results counted by target, op and type.

use std::collections::{BTreeMap, HashMap};

use conform_ops::DType;

use crate::{
    Report, Verdict,
    id::{Id, op_order},
};

/// How many results have each verdict.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Tally([usize; Verdict::ALL.len()]);

impl Tally {
    fn add(&mut self, verdict: Verdict, count: usize) {
        self.0[verdict as usize] += count;
    }

    /// The verdicts that occur, in order, with their counts.
    pub fn iter(self) -> impl Iterator<Item = (Verdict, usize)> {
        Verdict::ALL.into_iter().zip(self.0).filter(|(_, count)| *count > 0)
    }

    pub fn count(self, wanted: impl Fn(Verdict) -> bool) -> usize {
        self.iter().filter(|(verdict, _)| wanted(*verdict)).map(|(_, count)| count).sum()
    }

    /// The verdict that stands for them all: the gravest, or else the first.
    pub fn verdict(self) -> Option<Verdict> {
        let verdicts = || self.iter().map(|(verdict, _)| verdict);
        verdicts().find(|verdict| verdict.is_finding()).or(verdicts().next())
    }

    /// Such as `3 pass, 1 hazard`.
    pub fn text(self) -> String {
        self.iter().map(|(verdict, count)| format!("{count} {verdict}")).collect::<Vec<_>>().join(", ")
    }
}

/// One target's results for one op.
#[derive(Debug, Default)]
pub(crate) struct OpCensus<'a> {
    pub all: Tally,
    /// By a case's first type.
    pub types: BTreeMap<&'a str, Tally>,
}

/// A report's results, those that a compact one leaves out included.
pub(crate) struct Census<'a>(HashMap<&'a str, HashMap<&'a str, OpCensus<'a>>>);

impl<'a> Census<'a> {
    pub fn of(report: &'a Report) -> Census<'a> {
        let listed =
            report.results.iter().map(|one| (&one.target, &one.op, Id::new(&one.case).types()[0], one.verdict, 1));
        let omitted = report.omitted.iter().flat_map(|row| {
            row.types.iter().map(|(dtype, count)| (&row.target, &row.op, &dtype[..], row.verdict, *count as usize))
        });
        let mut targets = HashMap::<_, HashMap<_, OpCensus>>::new();
        for (target, op, dtype, verdict, count) in listed.chain(omitted) {
            let own = targets.entry(&target[..]).or_default().entry(&op[..]).or_default();
            own.all.add(verdict, count);
            own.types.entry(dtype).or_default().add(verdict, count);
        }
        Census(targets)
    }

    /// A target's ops, in the order of the suites.
    pub fn ops(&self, target: &str) -> Vec<(&'a str, &OpCensus<'a>)> {
        let mut ops: Vec<_> = self.0.get(target).into_iter().flatten().map(|(op, own)| (*op, own)).collect();
        ops.sort_by_key(|(op, _)| op_order(op));
        ops
    }

    pub fn get(&self, target: &str, op: &str) -> Option<&OpCensus<'a>> {
        self.0.get(target)?.get(op)
    }

    pub fn tested(&self, target: &str, op: &str) -> usize {
        self.get(target, op).map_or(0, |own| own.all.count(Verdict::is_tested))
    }

    pub fn target(&self, target: &str) -> Tally {
        let mut sum = Tally::default();
        self.ops(target)
            .iter()
            .flat_map(|(_, own)| own.all.iter())
            .for_each(|(verdict, count)| sum.add(verdict, count));
        sum
    }

    /// The types that occur on a target, in our order.
    pub fn types(&self, target: &str) -> Vec<&'a str> {
        let mut types: Vec<&str> = self.ops(target).iter().flat_map(|(_, own)| own.types.keys().copied()).collect();
        let place = |name: &str| DType::WEIGHTS.iter().position(|dtype| dtype.name() == name).unwrap_or(usize::MAX);
        types.sort_by_key(|name| (place(name), *name));
        types.dedup();
        types
    }
}
