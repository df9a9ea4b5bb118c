//! Which thread runs which cases on which targets.

use std::collections::BTreeMap;

use conform_backends::Target;
use conform_ops::Case;

use super::{
    Outcome, Settings,
    deal::{MAX_WORKERS, deal},
    lane::Lane,
};
use crate::exec::targets::is_host;

/// One thread's work: a worker for each target of one device, which take turns.
pub(super) struct Crew<'a> {
    pub lanes: Vec<Lane<'a>>,
    /// Whether it runs each case of the plan.
    pub takes: Vec<bool>,
}

/// What a target shares with the others on its hardware. Cards of one model differ only in their numbers.
fn device(target: &Target) -> Option<(&str, &str)> {
    let number = target.device.split(|c: char| !c.is_ascii_digit()).find(|digits| !digits.is_empty());
    (!is_host(target)).then(|| (target.description.split(" (").next().unwrap_or_default(), number.unwrap_or_default()))
}

/// A card has one crew, since it would only switch between several. A processor has more, unless memory is limited.
pub(super) fn crews<'a>(cases: &[Case], targets: &[&'a Target], settings: &Settings) -> Vec<Crew<'a>> {
    let mut devices: Vec<Vec<&Target>> = Vec::new();
    for &target in targets {
        match devices.iter_mut().find(|others| device(others[0]) == device(target)) {
            Some(others) => others.push(target),
            None => devices.push(vec![target]),
        }
    }
    let mut crews = Vec::new();
    for targets in devices {
        let is_shared = is_host(targets[0]) && settings.memory.is_none();
        let workers = if is_shared { rayon::current_num_threads().min(MAX_WORKERS) } else { 1 };
        let dealt = deal(cases, settings.in_order, workers);
        for worker in 0..=dealt.iter().copied().max().unwrap_or(0) {
            let lanes = targets.iter().map(|target| Lane::new(target, settings)).collect();
            crews.push(Crew { lanes, takes: dealt.iter().map(|own| *own == worker).collect() });
        }
    }
    crews
}

/// Puts each target's results back in the plan's order.
pub(super) fn outcomes<'a>(targets: &[&'a Target], crews: Vec<Crew>) -> Vec<(&'a Target, Outcome)> {
    let mut finished = Vec::new();
    for Crew { lanes, takes } in crews {
        let places: Vec<usize> = (0..takes.len()).filter(|&index| takes[index]).collect();
        finished.extend(lanes.into_iter().map(|lane| (lane.target, places.clone(), lane.finish())));
    }
    let mut outcome = |target: &Target| {
        let (mut results, mut lost) = (BTreeMap::new(), None);
        for (_, places, own) in finished.extract_if(.., |(own, ..)| std::ptr::eq(*own, target)) {
            results.extend(places.into_iter().zip(own.results));
            lost = lost.or(own.lost);
        }
        Outcome { results: results.into_values().collect(), lost }
    };
    targets.iter().map(|&target| (target, outcome(target))).collect()
}
