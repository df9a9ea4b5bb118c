//! One integer key of a case as a line to search along. Not every value on it need be well formed.

use std::ops::RangeInclusive;

use conform_ops::{Case, Value, keys};
use conform_reports::{Boundary, CaseResult};

/// How far a search goes for a well-formed value. No block is longer.
const REACH: i64 = 256;

/// Where backends are known to change kernel, besides the powers of two.
const SWITCHES: [i64; 7] = [3, 5, 6, 12, 24, 48, 96];

pub(crate) struct Axis<'a> {
    pub case: &'a Case,
    pub key: &'static str,
}

impl Axis<'_> {
    /// The value that the case has.
    pub fn value(&self) -> i64 {
        match self.case.get(self.key) {
            Some(Value::Int(value)) => *value,
            _ => panic!("{} is no integer key of {}", self.key, self.case.op()),
        }
    }

    pub fn at(&self, value: i64) -> Option<Case> {
        self.case.varied(&keys![].with(self.key, value)).ok()
    }

    /// The well-formed value of a range that is nearest to `wanted`.
    fn nearest(&self, wanted: i64, range: &RangeInclusive<i64>) -> Option<i64> {
        let around = (0..=REACH).flat_map(|distance| [wanted + distance, wanted - distance]);
        around.filter(|value| range.contains(value)).find(|&value| self.at(value).is_some())
    }

    /// The well-formed values nearest to these, in order.
    fn snapped(&self, wanted: impl Iterator<Item = i64>, range: &RangeInclusive<i64>) -> Vec<i64> {
        let wanted = wanted.filter(|value| range.contains(value)).chain([*range.start(), *range.end()]);
        let mut values: Vec<i64> = wanted.filter_map(|value| self.nearest(value, range)).collect();
        values.sort_unstable();
        values.dedup();
        values
    }

    /// The ends of a range, and each power of two with the value after it.
    pub fn ladder(&self, range: RangeInclusive<i64>) -> Vec<i64> {
        self.snapped((0..40).flat_map(|bits| [1 << bits, (1 << bits) + 1]), &range)
    }

    /// All of a short range. Of a longer one: its ends, both sides of each known switch, and a value of no special
    /// form within each doubling.
    pub fn landmarks(&self, range: RangeInclusive<i64>) -> Vec<i64> {
        if range.end() - range.start() <= 48 {
            return self.snapped(range.clone(), &range);
        }
        let switches = (0..40).map(|bits| 1 << bits).chain(SWITCHES).flat_map(|at| [at - 1, at, at + 1]);
        let between = (3..40).map(|bits| ((1i64 << bits) * 181 / 128) | 1);
        // A narrow range far from zero may hold none of those.
        let even = (1..8).map(|eighths| range.start() + (range.end() - range.start()) * eighths / 8);
        self.snapped(switches.chain(between).chain(even), &range)
    }

    /// A well-formed value about halfway between two, unless they are neighbours.
    pub fn between(&self, low: i64, high: i64) -> Option<i64> {
        self.nearest(low.midpoint(high), &(low + 1..=high - 1))
    }

    /// Narrows two values, of which `is_high` holds only for the second, down to neighbours. `None` if it gives none.
    pub fn bisect(
        &self,
        mut low: i64,
        mut high: i64,
        mut is_high: impl FnMut(Case) -> Option<bool>,
    ) -> Option<(i64, i64)> {
        while let Some(middle) = self.between(low, high) {
            if is_high(self.at(middle)?)? { high = middle } else { low = middle }
        }
        Some((low, high))
    }

    pub fn boundary(&self, (last, from): (i64, &CaseResult), (first, to): (i64, &CaseResult)) -> Boundary {
        Boundary {
            target: to.target.clone(),
            key: self.key.to_owned(),
            last,
            first,
            from: from.verdict,
            to: to.verdict,
            from_class: from.class.clone(),
            to_class: to.class.clone(),
            from_cause: from.cause.clone(),
            to_cause: to.cause.clone(),
            case: self.at(first).map(|case| case.to_string()).unwrap_or_default(),
        }
    }
}
