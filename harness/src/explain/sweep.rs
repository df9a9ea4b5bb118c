//! Finds every boundary along one key: runs the landmarks, and bisects between any two that differ.

use std::{collections::BTreeMap, ops::RangeInclusive};

use conform_backends::Target;
use conform_ops::Case;
use conform_reference::Class;
use conform_reports::{Boundary, CaseResult, Verdict};

use crate::{
    exec::{
        probe::Prober,
        run::{Preparer, Settings},
    },
    explain::axis::Axis,
    system,
};

/// Values that one sweep may try. Only a fault that comes and goes, as a tail's does, needs as many.
const MAX_VALUES: usize = 600;
/// A class is inferred from noise, so one seed can misname it. Where classes differ, this many vote.
const VOTES: u64 = 5;

/// One target's sweep.
pub(crate) struct Sweep {
    /// The case of each value that was tried, in order, with its result.
    pub results: Vec<(Case, CaseResult)>,
    pub boundaries: Vec<Boundary>,
    /// Whether some values that differ were not narrowed down to neighbours.
    pub is_cut_short: bool,
    pub lost: Option<String>,
}

struct Point {
    result: CaseResult,
    is_voted: bool,
}

struct Search<'a> {
    axis: &'a Axis<'a>,
    /// The case that is judged after each, if any.
    then: Option<&'a Case>,
    settings: &'a Settings,
    prober: Prober<'a>,
    points: BTreeMap<i64, Point>,
}

impl Search<'_> {
    fn visit(&mut self, value: i64) -> Option<()> {
        let case = self.axis.at(value)?;
        let mut result = self.prober.probe(std::slice::from_ref(&case))?;
        if let (Some(then), Verdict::Pass) = (self.then, result.verdict) {
            result = Some(self.prober.probe(&[case, then.clone()])?)
                .filter(|later| later.verdict != Verdict::Pass)
                .unwrap_or(result);
        }
        self.points.insert(value, Point { result, is_voted: false });
        Some(())
    }

    /// Gives a passing point the class that most seeds see.
    fn vote(&mut self, value: i64) {
        let (Some(point), Some(case)) = (self.points.get_mut(&value), self.axis.at(value)) else { return };
        let mut classes = vec![point.result.class.clone()];
        for offset in 1..VOTES {
            if 2 * classes.iter().filter(|class| **class == classes[0]).count() as u64 > VOTES {
                break;
            }
            let settings = Settings { seed: self.settings.seed.wrapping_add(offset), ..self.settings.clone() };
            classes.extend(
                Preparer::new(&settings).prepare(&case).map(|prepared| self.prober.runner.attempt(&prepared).class),
            );
        }
        let votes = |class: &&Option<String>| classes.iter().filter(|other| other == class).count();
        point.result.class = classes.iter().rev().max_by_key(votes).cloned().flatten();
        point.is_voted = true;
    }

    /// The neighbouring points whose results differ.
    fn changes(&self) -> impl Iterator<Item = [(i64, &Point); 2]> {
        // On quantized weights the judge takes a lucky sample of 8-bit noise for bf16, so those count as one.
        let is_quantized = self.axis.case.types()[0].is_quantized();
        let state = move |point: &Point| {
            let CaseResult { verdict, cause, class, .. } = &point.result;
            let is_lucky = is_quantized && *class == Some(Class::Bf16Operands.to_string());
            (*verdict, cause.clone().or(if is_lucky { Some(Class::Q8Activations.to_string()) } else { class.clone() }))
        };
        let pairs = self.points.iter().zip(self.points.iter().skip(1));
        pairs
            .filter(move |(low, high)| state(low.1) != state(high.1))
            .map(|(low, high)| [(*low.0, low.1), (*high.0, high.1)])
    }

    /// Takes one step towards settling a change. False if all are settled.
    fn step(&mut self) -> bool {
        let both_pass = |pair: &[(i64, &Point); 2]| pair.iter().all(|(_, point)| point.result.verdict == Verdict::Pass);
        let unvoted =
            self.changes().filter(both_pass).flatten().find(|(_, point)| !point.is_voted).map(|(value, _)| value);
        if let Some(value) = unvoted {
            self.vote(value);
            return true;
        }
        // Changes of verdict come first, in case the values run out.
        let open = self.changes().filter_map(|pair| Some((both_pass(&pair), self.axis.between(pair[0].0, pair[1].0)?)));
        match open.min() {
            Some((_, value)) if self.points.len() < MAX_VALUES => self.visit(value).is_some(),
            _ => false,
        }
    }
}

pub(crate) fn sweep(
    axis: &Axis,
    range: RangeInclusive<i64>,
    then: Option<&Case>,
    target: &Target,
    settings: &Settings,
) -> Sweep {
    let mut prober = Prober::new(target, settings, None);
    prober.isolates = true;
    let mut search = Search { axis, then, settings, prober, points: BTreeMap::new() };
    axis.landmarks(range).into_iter().try_for_each(|value| search.visit(value));
    while !system::interrupted() && search.step() {}

    let (exact, open): (Vec<_>, Vec<_>) =
        search.changes().partition(|[low, high]| axis.between(low.0, high.0).is_none());
    let boundary = |[low, high]: [(i64, &Point); 2]| axis.boundary((low.0, &low.1.result), (high.0, &high.1.result));
    let (is_cut_short, boundaries) = (!open.is_empty(), exact.into_iter().map(boundary).collect());
    let results =
        search.points.into_iter().filter_map(|(value, point)| Some((axis.at(value)?, point.result))).collect();
    Sweep { results, boundaries, is_cut_short, lost: search.prober.runner.lost }
}
