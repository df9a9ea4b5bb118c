//! One target's way through a plan. A wrong result is the case's own only if it is wrong again, and wrong alone.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use conform_backends::Target;
use conform_ops::{Case, Op};
use conform_reports::{CaseResult, Verdict};

use super::{Outcome, Runner, Settings, history::Search, prepare::Prepared, result::Blank};
use crate::system;

/// A target that hangs on this many cases in a row is given up.
const MAX_HANGS: usize = 10;
/// How often a wrong answer is at least asked for again, to tell a fault from a race.
const REPEATS: usize = 2;
/// Results of one op, verdict and cause that are always retried alone.
const ALWAYS_ALONE: usize = 2;
/// Starting a worker takes seconds on a GPU, so further failures are retried alone only for this long, and for a
/// quarter of the run's time.
const RETRY_TIME: Duration = Duration::from_secs(20);

pub(super) struct Lane<'a> {
    pub target: &'a Target,
    runner: Runner<'a>,
    repeat: usize,
    search: Search,
    /// How many results of each kind were wrong alone too.
    confirmed: HashMap<(Op, Verdict, Option<String>), usize>,
    start: Instant,
    retrying: Duration,
    results: Vec<CaseResult>,
}

impl<'a> Lane<'a> {
    pub fn new(target: &'a Target, settings: &Settings) -> Lane<'a> {
        let (runner, search) = (Runner::new(target, settings), Search::new(settings));
        let (confirmed, retrying, results) = Default::default();
        Lane { target, runner, repeat: settings.repeat, search, confirmed, start: Instant::now(), retrying, results }
    }

    pub fn finish(self) -> Outcome {
        Outcome { results: self.results, lost: self.runner.lost }
    }

    /// Takes an earlier run's result for the next case.
    pub fn adopt(&mut self, result: CaseResult) {
        self.results.push(result);
    }

    /// Runs the next case, or skips it for the given reason.
    pub fn run(&mut self, case: &Case, prepared: Result<&Prepared, &str>) -> &CaseResult {
        let blank = || Blank::new(self.target, case);
        let (pending, skipped) = (blank().not_run(Verdict::Skipped, CaseResult::INTERRUPTED), blank());
        let result = match prepared {
            Ok(prepared) if !system::interrupted() => self.settle(prepared),
            Ok(_) => pending.clone(),
            Err(reason) => skipped.not_run(Verdict::Skipped, reason),
        };
        // An interrupt cuts short the retries that tell a fault from a race or from history.
        self.results.push(if system::interrupted() && result.verdict != Verdict::Pass { pending } else { result });
        let tested = self.results.iter().rev().filter(|result| result.verdict.is_tested());
        if tested.take_while(|result| result.verdict == Verdict::Timeout).count() >= MAX_HANGS {
            self.runner.lost.get_or_insert(format!("it hung on {MAX_HANGS} cases in a row"));
        }
        &self.results[self.results.len() - 1]
    }

    fn settle(&mut self, prepared: &Prepared) -> CaseResult {
        let first = self.runner.attempt(prepared);
        if first.verdict == Verdict::Pass {
            let wrong =
                (1..self.repeat).map(|_| self.runner.attempt(prepared)).find(|again| again.verdict.is_finding());
            return wrong.map_or(first, flaky);
        }
        if !first.verdict.is_finding() {
            return first;
        }
        let earlier = self.runner.earlier().to_vec();
        let mut repeats = (0..REPEATS.max(self.repeat - 1))
            .map_while(|_| self.runner.has_worker().then(|| self.runner.attempt(prepared)));
        let has_passed = repeats.any(|again| again.verdict == Verdict::Pass);
        let kind = (prepared.case.op(), first.verdict, first.cause.clone());
        if !has_passed && !self.is_worth_retrying(&kind, &earlier) {
            return first;
        }

        let start = Instant::now();
        let alone = self.runner.sibling().attempt(prepared);
        self.retrying += start.elapsed();
        if alone.verdict.is_finding() && alone.verdict != first.verdict && !has_passed {
            // A hazard of its own may hide what earlier cases did. The next case that has none will show that.
            return alone;
        }
        if alone.verdict != Verdict::Pass {
            *self.confirmed.entry(kind).or_default() += 1;
            return if has_passed { flaky(first) } else { first };
        }
        // Whatever went wrong in this worker must not be laid on the cases to come.
        self.runner.restart();
        match self.search.provokers(self.runner.sibling(), &earlier, prepared) {
            Some(after) => {
                let after = after.iter().map(Case::to_string).collect();
                CaseResult { verdict: Verdict::Fail, cause: Some(CaseResult::HISTORY.to_owned()), after, ..first }
            }
            None => flaky(first),
        }
    }

    fn is_worth_retrying(&self, kind: &(Op, Verdict, Option<String>), earlier: &[Case]) -> bool {
        let confirmed = self.confirmed.get(kind).copied().unwrap_or(0);
        match kind.1 {
            Verdict::Timeout => confirmed == 0 && !earlier.is_empty(),
            // The data explains these, and there can be hundreds.
            Verdict::Hazard => confirmed < ALWAYS_ALONE,
            _ => confirmed < ALWAYS_ALONE || self.retrying < RETRY_TIME + self.start.elapsed() / 4,
        }
    }
}

fn flaky(wrong: CaseResult) -> CaseResult {
    CaseResult { verdict: Verdict::Flaky, ..wrong }
}
