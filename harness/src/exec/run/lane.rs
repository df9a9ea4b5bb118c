//! One target's way through a plan. A wrong result is the case's own only if it is wrong again, and wrong alone.

use std::{
    collections::{HashMap, VecDeque},
    ops::Range,
    sync::Arc,
    time::{Duration, Instant},
};

use conform_backends::{Answer, Target};
use conform_ops::{Case, Op, keys};
use conform_reports::{CaseResult, Verdict};

use super::{
    Outcome, Preparer, Runner, Settings,
    entry::Entry,
    history::Search,
    judging::Judging,
    loss,
    prepare::{Prepared, Ready, Unprepared},
    supply::Job,
};
use crate::system;

/// A target that hangs on this many cases in a row is given up.
const MAX_HANGS: usize = 10;
/// After each so many crashes or hangs in a row, one of two small cases shows whether the device works at all.
const SUSPICIOUS_LOSSES: usize = 5;
const CANARIES: [(Op, &str); 2] = [(Op::SoftMax, "kv"), (Op::RmsNorm, "d")];
/// How often a wrong answer is at least asked for again, to tell a fault from a race.
const REPEATS: usize = 2;
/// Results of one op, verdict and cause that are always retried alone.
const ALWAYS_ALONE: usize = 2;
/// Starting a worker takes seconds on a GPU, so further failures are retried alone only for this long, and for a
/// quarter of the run's time.
const RETRY_TIME: Duration = Duration::from_secs(20);

const WAS_KILLED: &str = "its worker was killed from outside, and it was run again";

/// Gives the case that comes after so many others, if it is ready and this target is to run it.
type Upcoming<'a> = &'a mut dyn FnMut(usize) -> Option<Arc<Job>>;

/// A case's first run.
struct Asked {
    /// Or else the case's result, which is all that one in slabs leaves.
    answer: Result<Arc<Answer>, Box<CaseResult>>,
    judging: Option<Judging>,
    /// What ran before it in its worker.
    earlier: Range<usize>,
    has_kept_worker: bool,
}

pub(super) struct Lane<'a> {
    pub target: &'a Target,
    pub runner: Runner<'a>,
    repeat: usize,
    /// Ops with a race, in which a result that does not repeat is not looked into.
    pub racy: Vec<Op>,
    search: Search,
    /// How many results of each kind were wrong alone too.
    confirmed: HashMap<(Op, Verdict, Option<String>), usize>,
    start: Instant,
    retrying: Duration,
    results: Vec<CaseResult>,
    /// The next cases, which the device ran while earlier ones were being judged.
    ahead: VecDeque<Asked>,
}

impl<'a> Lane<'a> {
    pub fn new(target: &'a Target, settings: &Settings) -> Lane<'a> {
        let (runner, search) = (Runner::new(target, settings), Search::new(settings));
        let (confirmed, retrying, results, ahead) = Default::default();
        Lane {
            target,
            runner,
            repeat: settings.repeat,
            racy: Vec::new(),
            search,
            confirmed,
            start: Instant::now(),
            retrying,
            results,
            ahead,
        }
    }

    pub fn finish(self) -> Outcome {
        Outcome { results: self.results, lost: self.runner.lost }
    }

    /// Takes an earlier run's result for the next case.
    pub fn adopt(&mut self, result: CaseResult) {
        self.results.push(result);
    }

    /// Runs the next case, or skips it for the given reason.
    pub fn run(&mut self, case: &Case, job: Result<&Arc<Job>, &Unprepared>, upcoming: Upcoming) -> &CaseResult {
        let asked = self.ahead.pop_front();
        let entry = || Entry::new(self.target, case);
        let (pending, skipped) = (entry().not_run(Verdict::Skipped, CaseResult::INTERRUPTED), entry());
        let result = match job.and_then(|job| Ok((job, job.prepared.as_ref()?))) {
            Ok((job, prepared)) if !system::interrupted() => {
                let asked = asked.unwrap_or_else(|| self.ask(job, prepared));
                self.settle(prepared, asked, upcoming)
            }
            Ok(_) => pending.clone(),
            Err(reason) => skipped.not_run(Verdict::Skipped, &reason.to_string()),
        };
        // An interrupt cuts short the retries that tell a fault from a race or from history.
        self.results.push(if system::interrupted() && result.verdict != Verdict::Pass { pending } else { result });
        let tested = self.results.iter().rev().filter(|result| result.verdict.is_tested());
        if tested.take_while(|result| result.verdict == Verdict::Timeout).count() >= MAX_HANGS {
            self.runner.lost.get_or_insert(format!("it hung on {MAX_HANGS} cases in a row"));
        }
        if self.results[self.results.len() - 1].verdict.is_tested() && self.runner.lost.is_none() {
            self.check_device(case);
        }
        &self.results[self.results.len() - 1]
    }

    /// Gives the target up if it has stopped working. The cases that it lost on the way are not to blame for that.
    fn check_device(&mut self, last: &Case) {
        let is_loss = |result: &CaseResult| matches!(result.verdict, Verdict::Crash | Verdict::Timeout);
        let mut tested = self.results.iter_mut().rev().filter(|result| result.verdict.is_tested()).peekable();
        let mut losses: Vec<_> = std::iter::from_fn(|| tested.next_if(|result| is_loss(result))).collect();
        if losses.is_empty() || !losses.len().is_multiple_of(SUSPICIOUS_LOSSES) {
            return;
        }
        let canary = CANARIES.iter().find(|(op, _)| *op != last.op()).expect("they differ");
        let canary = canary.0.case(&keys![].with(canary.1, 32)).expect("valid");
        let canary = Preparer::new(&Settings::new(0)).prepare(&canary);
        if !canary.is_ok_and(|canary| is_loss(&self.runner.sibling().attempt(&canary))) {
            return;
        }
        let reason = "the device is lost: it crashes or hangs even on a trivial case, in a fresh worker";
        // The first loss may have caused it. A device that never worked keeps them all, as its only evidence.
        if tested.peek().is_some() {
            losses.pop();
            for result in losses {
                let detail = Some(reason.to_owned());
                *result = CaseResult { detail, ..CaseResult::new(&result.target, &result.case, Verdict::Skipped) };
            }
        }
        self.runner.lost = Some(reason.to_owned());
        self.ahead.clear();
    }

    /// `prepared` is the job's.
    fn ask(&mut self, job: &Arc<Job>, prepared: &Ready) -> Asked {
        let answer = match prepared {
            Ready::Whole(prepared) => self.runner.ask(&prepared.case, &prepared.problem).map(Arc::new),
            Ready::InSlabs(_) => Err(Box::new(self.runner.attempt(prepared))),
        };
        let judging = answer.as_ref().ok().and_then(|answer| Judging::start(self.target, job, answer));
        Asked { answer, judging, earlier: self.runner.earlier(), has_kept_worker: self.runner.has_worker() }
    }

    /// The first case that the device has not run, if it may do so now.
    fn next_to_ask(&self, upcoming: Upcoming) -> Option<Arc<Job>> {
        // A worker that has been lost is accounted for before another starts.
        let is_free = self.runner.has_worker() && self.ahead.back().is_none_or(|asked| asked.has_kept_worker);
        (is_free && self.repeat == 1).then(|| upcoming(self.ahead.len()))?
    }

    /// Gives an answer's result, and keeps the device busy until it has one.
    fn judge(
        &mut self,
        prepared: &Prepared,
        answer: &Answer,
        judging: Option<Judging>,
        upcoming: Upcoming,
    ) -> CaseResult {
        let Some(mut judging) = judging else { return self.runner.judge(prepared, answer) };
        while let Some(job) = self.next_to_ask(upcoming).filter(|_| !judging.is_over()) {
            let Ok(next @ Ready::Whole(_)) = &job.prepared else { break };
            let asked = self.ask(&job, next);
            self.ahead.push_back(asked);
        }
        self.runner.result(&prepared.case, answer, judging.wait())
    }

    fn settle(&mut self, prepared: &Ready, asked: Asked, upcoming: Upcoming) -> CaseResult {
        let first = match (asked.answer, prepared) {
            (Ok(answer), Ready::Whole(prepared)) => self.judge(prepared, &answer, asked.judging, upcoming),
            (Ok(_), Ready::InSlabs(_)) => unreachable!("it is judged as it is read"),
            (Err(result), _) => *result,
        };
        if !loss::was_killed(&first) {
            return self.confirm(prepared, first, asked.earlier, asked.has_kept_worker);
        }
        // If the case made the system kill it, by taking all memory, that happens again.
        let again = self.runner.attempt(prepared);
        let again = self.confirm(prepared, again, self.runner.earlier(), self.runner.has_worker());
        CaseResult { note: again.note.or(Some(WAS_KILLED.to_owned())), ..again }
    }

    /// Runs a case again as its first result calls for. The last two are as in [`Asked`].
    fn confirm(
        &mut self,
        prepared: &Ready,
        first: CaseResult,
        earlier: Range<usize>,
        has_kept_worker: bool,
    ) -> CaseResult {
        if first.verdict == Verdict::Pass {
            // A case passes only if it ran as often as was asked.
            let mut repeats = (1..self.repeat).map(|_| match system::interrupted() {
                true => Entry::new(self.target, prepared.case()).not_run(Verdict::Skipped, CaseResult::INTERRUPTED),
                false => self.runner.attempt(prepared),
            });
            return match repeats.find(|again| again.verdict != Verdict::Pass) {
                Some(wrong) if wrong.verdict.is_finding() => flaky(wrong),
                other => other.unwrap_or(first),
            };
        }
        if !first.verdict.is_finding() {
            return first;
        }
        let earlier = self.runner.history[earlier].to_vec();
        let mut repeats = (0..REPEATS.max(self.repeat - 1)).map_while(|round| {
            (if round == 0 { has_kept_worker } else { self.runner.has_worker() }).then(|| self.runner.attempt(prepared))
        });
        let has_passed = repeats.any(|again| again.verdict == Verdict::Pass);
        if has_passed && self.racy.contains(&prepared.case().op()) {
            return flaky(first);
        }
        let kind = (prepared.case().op(), first.verdict, first.cause.clone());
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
        self.ahead.clear();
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

pub(super) fn flaky(wrong: CaseResult) -> CaseResult {
    CaseResult { verdict: Verdict::Flaky, ..wrong }
}
