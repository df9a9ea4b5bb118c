//! Finds the earlier cases that make a case go wrong.

use std::time::{Duration, Instant};

use conform_ops::Case;
use conform_reports::{CaseResult, Verdict};

use super::{Preparer, Ready, Runner, Settings};

/// What one search may take.
const TIME: Duration = Duration::from_secs(180);
/// How far a search looks back once one has found nothing. That target has races, and each would replay the whole run.
const SHORT_MEMORY: usize = 8;
/// How often the case must be wrong after its provokers, and right alone. A race does that by chance at most once in
/// 4^5 times.
const CONFIRMATIONS: usize = 5;

/// Runs some cases and then one more in a fresh worker, and gives the last one's result. `None` if it did not run.
pub(crate) fn replay(
    runner: &mut Runner,
    preparer: &mut Preparer,
    earlier: &[Case],
    last: &Ready,
) -> Option<CaseResult> {
    runner.restart();
    for case in earlier {
        // Only what it leaves behind matters.
        _ = runner.ask(case, &preparer.frame(case).ok()?);
        if runner.deadline.is_some_and(|deadline| Instant::now() > deadline) || crate::system::interrupted() {
            return None;
        }
    }
    let result = runner.attempt(last);
    runner.restart();
    result.verdict.is_tested().then_some(result)
}

/// The searches on one target.
pub(super) struct Search {
    preparer: Preparer,
    memory: usize,
    has_found: bool,
}

impl Search {
    pub fn new(settings: &Settings) -> Search {
        Search { preparer: Preparer::new(settings), memory: usize::MAX, has_found: false }
    }

    /// A short part of `earlier` after which the victim is wrong every time. It has been right on its own.
    pub fn provokers(&mut self, mut runner: Runner, earlier: &[Case], victim: &Ready) -> Option<Vec<Case>> {
        runner.stop_by(Some(Instant::now() + TIME));
        let earlier = &earlier[earlier.len().saturating_sub(self.memory)..];
        let mut verdict =
            |cases: &[Case]| replay(&mut runner, &mut self.preparer, cases, victim).map(|result| result.verdict);
        let found = reduce(earlier, |cases| verdict(cases).is_some_and(Verdict::is_finding));
        // Once a target has such a fault, a race is the less likely explanation.
        let confirmations = if self.has_found { 1 } else { CONFIRMATIONS };
        let holds = |cases: &Vec<Case>| {
            (0..confirmations)
                .all(|_| verdict(cases).is_some_and(Verdict::is_finding) && verdict(&[]) == Some(Verdict::Pass))
        };
        let found = found.filter(holds);
        self.has_found |= found.is_some();
        self.memory = if found.is_some() || earlier.len() <= SHORT_MEMORY { self.memory } else { SHORT_MEMORY };
        found
    }
}

/// A subsequence that `provokes`, from which no single item can be dropped. Recent items are tried first.
fn reduce<T: Clone>(items: &[T], mut provokes: impl FnMut(&[T]) -> bool) -> Option<Vec<T>> {
    let lengths = std::iter::successors(Some(1), |&length| (length < items.len()).then_some(4 * length));
    let mut suffixes = lengths.map(|length| &items[items.len().saturating_sub(length)..]);
    let mut kept = suffixes.find(|suffix| !suffix.is_empty() && provokes(suffix))?.to_vec();
    let mut chunk = kept.len();
    while chunk > 1 {
        chunk = chunk.div_ceil(2);
        let mut start = 0;
        while start < kept.len() {
            let without = [&kept[..start], &kept[kept.len().min(start + chunk)..]].concat();
            if !without.is_empty() && provokes(&without) { kept = without } else { start += chunk }
        }
    }
    Some(kept)
}

#[cfg(test)]
mod tests {
    use super::reduce;

    #[test]
    fn one_or_two_culprits_are_found_in_few_replays() {
        let items: Vec<u32> = (0..3000).collect();
        for culprits in [&[2999][..], &[7], &[40, 2100]] {
            let mut replays = 0;
            let found = reduce(&items, |some| {
                replays += 1;
                culprits.iter().all(|culprit| some.contains(culprit))
            });
            assert_eq!(found.as_deref(), Some(culprits));
            assert!(replays <= 30 * culprits.len() + 2, "{replays}");
        }
        assert_eq!(reduce(&items, |_| false), None);
    }
}
