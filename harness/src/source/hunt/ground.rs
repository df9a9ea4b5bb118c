//! What a hunt has learnt of one op: what it has tried, which cases are worth varying, and where its bugs are.

use std::{
    collections::HashSet,
    hash::{DefaultHasher, Hash, Hasher},
};

use conform_ops::{Case, DType, Key, Role, Value};
use conform_reports::{CaseResult, Verdict};
use fastrand::Rng;

use super::bug::{Bug, parts};

/// How many cases are kept to be varied, of those that were new and of those that were near an edge.
const KEPT: usize = 256;
const KEPT_AT_EDGES: usize = 32;
/// The share of its limit from which an error counts as near it.
const NEAR: f64 = 0.5;

/// A case that passed, and how.
#[derive(Clone)]
pub(super) struct Passed {
    pub case: Case,
    class: Option<String>,
    /// Its error over its limit.
    closeness: f64,
}

/// A number for a key with the kind of its value. Values of one kind are likely to take the same path in a kernel.
fn feature((key, value): (&Key, &Value)) -> u64 {
    let mut hasher = DefaultHasher::new();
    key.name().hash(&mut hasher);
    match value {
        Value::Int(int) if key.role() == Role::Magnitude => (int / 6).hash(&mut hasher),
        Value::Int(int) => (int.signum(), int.unsigned_abs().checked_ilog2(), int % 32 == 0).hash(&mut hasher),
        _ if key.role() == Role::View => parts(value).hash(&mut hasher),
        Value::Choice(text) if key.is_real() => {
            let number: f64 = text.parse().unwrap_or_default();
            (number < 0.0, number.abs().log10().floor() as i32).hash(&mut hasher);
        }
        _ => value.hash(&mut hasher),
    }
    hasher.finish()
}

fn pairs(case: &Case) -> Vec<u64> {
    let features: Vec<u64> = case.spelt().map(feature).collect();
    let with_later =
        |at: usize| features[at + 1..].iter().map(|later| features[at].rotate_left(1) ^ later).collect::<Vec<_>>();
    (0..features.len()).flat_map(with_later).collect()
}

fn keep(rng: &mut Rng, list: &mut Vec<Passed>, most: usize, passed: Passed) {
    if list.len() < most { list.push(passed) } else { list[rng.usize(..most)] = passed }
}

pub(super) struct Ground {
    /// Valid cases to start from.
    pub bases: Vec<Case>,
    /// Its share of the time. An op with more options has more ways to go wrong, by about their square.
    weight: f64,
    /// The prices of its cases so far, and of its trials for races.
    pub spent: f64,
    pub spent_on_races: f64,
    /// The pairs of features that have run.
    pub tried: HashSet<u64>,
    pub kept: Vec<Passed>,
    pub at_edges: Vec<Passed>,
    pub bugs: Vec<Bug>,
    pub has_run: bool,
    /// How many of its bases have been asked for, while the device has declined everything.
    pub asked: usize,
    pub has_race: bool,
    /// Whether a case has spoilt the next on the same weights.
    pub spoils_its_weights: bool,
    /// The least count of tokens after which other cases have gone wrong.
    pub spoils_from: Option<Value>,
}

impl Ground {
    pub fn new(bases: Vec<Case>) -> Ground {
        let op = bases[0].op();
        let options: usize = op.keys().iter().map(|key| key.listed().len().clamp(3, 12)).sum();
        let has_every_type = op.keys().iter().any(|key| key.listed().len() >= DType::WEIGHTS.len());
        // Backends write many kernels for the ops that take the time, and for those one for each type.
        let kernels = if !op.is_of_every_backend() {
            1
        } else if has_every_type {
            8
        } else {
            2
        };
        Ground {
            weight: (kernels * options * options) as f64,
            bases,
            spent: 0.0,
            spent_on_races: 0.0,
            tried: HashSet::new(),
            kept: Vec::new(),
            at_edges: Vec::new(),
            bugs: Vec::new(),
            has_run: false,
            asked: 0,
            has_race: false,
            spoils_its_weights: false,
            spoils_from: None,
        }
    }

    /// The op for which this is least goes next. One that the device keeps declining is asked less and less.
    pub fn lead(&self) -> f64 {
        let is_declined = !self.has_run && self.asked >= self.bases.len();
        self.spent / self.weight * if is_declined { 1.0 + self.spent / 1e4 } else { 1.0 }
    }

    /// The same for races. Its first trial is counted in advance, so that the largest ops go first.
    pub fn lead_in_races(&self) -> f64 {
        (self.spent_on_races + 1.0) / self.weight
    }

    /// The share of a case's pairs of features that have not run.
    pub fn novelty(&self, case: &Case) -> f64 {
        let pairs = pairs(case);
        pairs.iter().filter(|pair| !self.tried.contains(pair)).count() as f64 / pairs.len().max(1) as f64
    }

    /// Whether to run a case, for all that is known of it.
    pub fn admits(&self, rng: &mut Rng, case: &Case) -> bool {
        let spoils = |least: &Value| case.in_role(Role::Tokens).any(|(_, tokens)| tokens >= least);
        let shares = self.bugs.iter().filter(|bug| bug.may_be_in(case)).map(Bug::admitted);
        !self.spoils_from.as_ref().is_some_and(spoils) && shares.reduce(f64::min).is_none_or(|share| rng.f64() < share)
    }

    /// `parent` is the case that this one was varied from.
    pub fn learn(&mut self, rng: &mut Rng, case: &Case, parent: Option<&Passed>, result: &CaseResult) {
        let known = self.tried.len();
        self.tried.extend(pairs(case));
        self.has_run |= result.verdict.is_tested();
        self.has_race |= result.verdict == Verdict::Flaky;
        if result.verdict != Verdict::Pass {
            return;
        }
        self.bugs.iter_mut().filter(|bug| bug.may_be_in(case)).for_each(Bug::count_pass);
        let closeness = result.measurement.as_ref().map_or(0.0, |found| found.error / found.limit);
        let passed = Passed { case: case.clone(), class: result.class.clone(), closeness };
        let is_nearer = closeness > parent.map_or(NEAR, |parent| parent.closeness.max(NEAR));
        if is_nearer || parent.is_some_and(|parent| parent.class != passed.class) {
            keep(rng, &mut self.at_edges, KEPT_AT_EDGES, passed.clone());
        }
        if self.tried.len() > known || self.kept.is_empty() {
            keep(rng, &mut self.kept, KEPT, passed);
        }
    }

    /// Says whether the bug is a new one.
    pub fn learn_bug(&mut self, bug: Bug) -> bool {
        let is_new = !self.bugs.iter_mut().any(|own| own.absorb(&bug));
        self.bugs.extend(is_new.then_some(bug));
        is_new
    }
}
