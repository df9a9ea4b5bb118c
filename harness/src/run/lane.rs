//! One target's way through a plan: its worker, restarted whenever it is lost or cannot be trusted.

use std::time::{Duration, Instant};

use conform_backends::{Refusal, Target};
use conform_ops::{Case, DType, Op};
use conform_reports::{CaseResult, Verdict};

use super::{Outcome, prepare::Prepared, result::Blank};
use crate::worker::{self, Loss, Patience, Worker};

/// What any case may take.
const PATIENCE: Duration = Duration::from_secs(60);
/// What it may take once the target has hung: ten times the slowest case that finished, but at least this.
const SHORT_PATIENCE: Duration = Duration::from_secs(10);
/// What a case may take while its kernel is compiled; and what the same op and types get once that was not enough.
const COMPILING: Duration = Duration::from_secs(180);
const COMPILING_AGAIN: Duration = Duration::from_secs(20);
/// Multiply-adds a second that even a software renderer manages. Large cases get more time at this rate.
const SLOWEST_RATE: f64 = 2e7;
/// A target that hangs on this many cases in a row is given up.
const MAX_HANGS: usize = 10;
/// How often a wrong answer is asked for again, to tell a fault from a race.
const REPEATS: usize = 2;

pub(super) struct Lane<'a> {
    target: &'a Target,
    worker: Option<Worker>,
    fixed_timeout: Option<Duration>,
    slowest: Duration,
    slow_to_compile: Vec<(Op, Vec<DType>)>,
    outcome: Outcome,
}

impl<'a> Lane<'a> {
    pub fn new(target: &'a Target, fixed_timeout: Option<Duration>) -> Lane<'a> {
        let outcome = Outcome { results: Vec::new(), lost: None };
        Lane { target, worker: None, fixed_timeout, slowest: Duration::ZERO, slow_to_compile: Vec::new(), outcome }
    }

    pub fn finish(self) -> Outcome {
        self.outcome
    }

    /// Runs the next case, or skips it for the given reason.
    pub fn run(&mut self, case: &Case, prepared: Result<&Prepared, &str>) -> &CaseResult {
        let result = match prepared {
            Ok(prepared) => self.settle(case, prepared),
            Err(reason) => Blank::new(self.target, case).not_run(Verdict::Skipped, reason),
        };
        let results = &mut self.outcome.results;
        results.push(result);
        let tested = results.iter().rev().filter(|result| result.verdict.is_tested());
        if self.outcome.lost.is_none()
            && tested.take_while(|result| result.verdict == Verdict::Timeout).count() >= MAX_HANGS
        {
            self.outcome.lost = Some(format!("it hung on {MAX_HANGS} cases in a row"));
        }
        &results[results.len() - 1]
    }

    fn settle(&mut self, case: &Case, prepared: &Prepared) -> CaseResult {
        let first = self.attempt(case, prepared);
        let is_wrong = matches!(first.verdict, Verdict::Fail | Verdict::Hazard);
        if is_wrong && (0..REPEATS).any(|_| self.attempt(case, prepared).verdict == Verdict::Pass) {
            return CaseResult { verdict: Verdict::Flaky, ..first };
        }
        first
    }

    fn patience(&self, case: &Case) -> Patience {
        let has_hung = self.outcome.results.iter().any(|result| result.verdict == Verdict::Timeout);
        let base = if has_hung { (10 * self.slowest).clamp(SHORT_PATIENCE, PATIENCE) } else { PATIENCE };
        let for_work = Duration::from_secs((case.cost().work / SLOWEST_RATE) as u64);
        let compiling =
            if self.slow_to_compile.contains(&(case.op(), case.types())) { COMPILING_AGAIN } else { COMPILING };
        let [time, while_compiling] = [base, compiling].map(|time| self.fixed_timeout.unwrap_or(time + for_work));
        Patience { time, while_compiling }
    }

    fn take_worker(&mut self) -> Result<Worker, String> {
        if let Some(reason) = &self.outcome.lost {
            return Err(reason.clone());
        }
        let worker = self.worker.take().map_or_else(|| Worker::open(self.target), Ok);
        worker.map_err(|reason| self.outcome.lost.insert(format!("it cannot be opened: {}", reason.trim())).clone())
    }

    fn attempt(&mut self, case: &Case, prepared: &Prepared) -> CaseResult {
        let blank = Blank::new(self.target, case);
        let mut worker = match self.take_worker() {
            Ok(worker) => worker,
            Err(reason) => return blank.not_run(Verdict::Skipped, &reason),
        };
        let start = Instant::now();
        let reply = match worker.run(&prepared.problem, self.patience(case)) {
            Ok(reply) => reply,
            Err(Loss::Died { cause, how, stderr }) => {
                return match worker::rejection(self.target, &prepared.problem) {
                    Some(words) => {
                        blank.not_run(Verdict::Skipped, &format!("unknown ABI: the library rejects the op: {words}"))
                    }
                    None => blank.lost(Verdict::Crash, cause, how, stderr),
                };
            }
            Err(Loss::Hung { after, stderr }) => {
                return blank.lost(Verdict::Timeout, "hang", format!("no answer within {after:.0?}"), stderr);
            }
            Err(loss @ Loss::StillCompiling { .. }) => {
                self.slow_to_compile.push((case.op(), case.types()));
                return blank.not_run(Verdict::Skipped, &format!("{loss}; --timeout gives it longer"));
            }
            Err(Loss::Interrupted) => return blank.not_run(Verdict::Skipped, "interrupted"),
        };
        self.slowest = self.slowest.max(start.elapsed());
        let result = match reply {
            Err(Refusal::Unsupported(reason)) => blank.not_run(Verdict::Unsupported, &reason),
            Err(Refusal::Skipped(reason)) => blank.not_run(Verdict::Skipped, &reason),
            Err(Refusal::Failed(reason)) => return blank.lost(Verdict::Crash, "device-error", reason, worker.stop()),
            Ok(answer) if !answer.outputs.iter().map(|bytes| bytes.len()).eq(prepared.output_bytes.iter().copied()) => {
                return blank.lost(
                    Verdict::Crash,
                    "unknown",
                    "the answer has the wrong size".to_owned(),
                    worker.stop(),
                );
            }
            Ok(answer) => {
                let result = blank.judged(prepared.reference.judge(&answer.outputs), &answer.damage);
                if !answer.damage.is_empty() {
                    // Other memory may have been hit too, and the next case must not be blamed for that.
                    return result;
                }
                result
            }
        };
        self.worker = Some(worker);
        result
    }
}
