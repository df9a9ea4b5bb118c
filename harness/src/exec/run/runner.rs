//! Runs cases on one target, in a worker that is restarted whenever it is lost or cannot be trusted.

use std::{
    ops::Range,
    time::{Duration, Instant},
};

use conform_backends::{Answer, Family, Refusal, Target};
use conform_ops::{Case, DType, Op};
use conform_reference::Judgement;
use conform_reports::{CaseResult, Verdict};

use super::{
    Settings, UNKNOWN_ABI,
    entry::Entry,
    loss,
    pace::Pace,
    prepare::{Prepared, Ready},
    slabs::Slabs,
};
use crate::exec::{
    targets::is_host,
    worker::{self, Frame, Loss, Patience, Worker},
};

/// What a case may take while its kernel is compiled; and what the same op and types get once that was not enough.
const COMPILING: Duration = Duration::from_secs(180);
const COMPILING_AGAIN: Duration = Duration::from_secs(20);

pub(crate) struct Runner<'a> {
    pub target: &'a Target,
    worker: Option<Worker>,
    /// The cases that workers have been given, in order, and the first of the latest worker.
    pub history: Vec<Case>,
    first: usize,
    fixed_timeout: Option<Duration>,
    /// A case that is still running then is given up, and not blamed.
    pub deadline: Option<Instant>,
    pace: Pace,
    /// What a kernel may take to compile, and those for which that was not enough.
    compiling: Duration,
    slow_to_compile: Vec<(Op, Vec<DType>)>,
    /// Why the target cannot be used any more, if so.
    pub lost: Option<String>,
}

impl<'a> Runner<'a> {
    pub fn new(target: &'a Target, settings: &Settings) -> Runner<'a> {
        let (history, slow_to_compile) = Default::default();
        Runner {
            target,
            worker: None,
            history,
            first: 0,
            fixed_timeout: settings.timeout,
            deadline: settings.deadline,
            pace: Pace::new(is_host(target)),
            compiling: COMPILING,
            slow_to_compile,
            lost: None,
        }
    }

    /// Another runner on the same target, which has learnt as much about its speed and has no worker yet.
    pub fn sibling(&self) -> Runner<'a> {
        let slow_to_compile = self.slow_to_compile.clone();
        Runner {
            pace: self.pace.clone(),
            compiling: self.compiling,
            slow_to_compile,
            fixed_timeout: self.fixed_timeout,
            deadline: self.deadline,
            ..Runner::new(self.target, &Settings::new(0))
        }
    }

    /// Moves the deadline forward, unless it is earlier.
    pub fn stop_by(&mut self, deadline: Option<Instant>) {
        self.deadline = self.deadline.into_iter().chain(deadline).min();
    }

    /// Waits no longer than this for a compiler. A processor needs none, and its hang is plain within seconds.
    pub fn hurry(&mut self, compiling: Duration) {
        self.compiling = self.compiling.min(compiling);
        self.pace.has_hung |= is_host(self.target);
    }

    /// Whether the time to compile has not been enough for a case of this op and these types.
    pub fn is_slow_to_compile(&self, case: &Case) -> bool {
        self.slow_to_compile.contains(&(case.op(), case.types()))
    }

    /// Has the next case run in a fresh worker.
    pub fn restart(&mut self) {
        self.worker = None;
    }

    pub fn has_worker(&self) -> bool {
        self.worker.as_ref().is_some_and(Worker::is_there)
    }

    /// Where in the history is what ran before the last case, in its worker.
    pub fn earlier(&self) -> Range<usize> {
        self.first..self.history.len().saturating_sub(1).max(self.first)
    }

    fn patience(&self, case: &Case) -> Patience {
        let (base, for_work) = (self.pace.for_any(), self.pace.for_work(case));
        let compiling =
            if self.is_slow_to_compile(case) { COMPILING_AGAIN.min(self.compiling) } else { self.compiling };
        let [time, while_compiling] = [base, compiling].map(|time| self.fixed_timeout.unwrap_or(time + for_work));
        Patience { time, while_compiling, deadline: self.deadline }
    }

    fn take_worker(&mut self) -> Result<Worker, String> {
        if let Some(reason) = &self.lost {
            return Err(reason.clone());
        }
        let worker = self.worker.take().filter(Worker::is_there).map(Ok).unwrap_or_else(|| {
            self.first = self.history.len();
            Worker::open(self.target, self.fixed_timeout)
        });
        worker.map_err(|reason| self.lost.insert(format!("it cannot be opened: {}", reason.to_string().trim())).clone())
    }

    /// The target's answer, or else the case's result.
    pub fn ask(&mut self, case: &Case, problem: &Frame) -> Result<Answer, Box<CaseResult>> {
        let mut time = None;
        let answer = self.ask_by(case, problem, |worker, patience| {
            let start = Instant::now();
            worker.run(problem, patience).inspect(|_| time = Some(start.elapsed()))
        });
        time.into_iter().for_each(|time| self.pace.note(case, time, answer.is_ok()));
        answer
    }

    /// The same, where `talk` does the asking.
    fn ask_by(
        &mut self,
        case: &Case,
        problem: &Frame,
        talk: impl FnOnce(&Worker, Patience) -> Result<Result<Answer, Refusal>, Loss>,
    ) -> Result<Answer, Box<CaseResult>> {
        let entry = Entry::new(self.target, case);
        let worker = match self.take_worker() {
            Ok(worker) => worker,
            Err(reason) => return Err(Box::new(entry.not_run(Verdict::Skipped, &reason))),
        };
        self.history.push(case.clone());
        let reply = match talk(&worker, self.patience(case)) {
            Ok(reply) => reply,
            Err(loss) => return Err(Box::new(self.after_loss(case, problem, loss))),
        };
        let answer = match reply {
            Err(Refusal::Failed(reason)) => {
                let stderr = worker.stop();
                return Err(Box::new(match loss::out_of_memory(&format!("{reason}\n{stderr}")) {
                    Some(reason) => entry.not_run(Verdict::Skipped, &reason),
                    None => entry.lost(Verdict::Crash, "device-error", reason, stderr),
                }));
            }
            // Other memory may have been hit too, and the next case must not be blamed for that.
            Ok(answer) if !answer.damage.is_empty() => return Ok(answer),
            Ok(answer) => Ok(answer),
            Err(Refusal::Unsupported(reason)) => Err(entry.not_run(Verdict::Unsupported, &reason)),
            Err(Refusal::Skipped(reason)) => Err(entry.not_run(Verdict::Skipped, &reason)),
        };
        self.worker = Some(worker);
        answer.map_err(Box::new)
    }

    /// Why a case is not run, if a fresh worker dies of merely building its graph.
    fn rejection(&self, case: &Case, problem: &Frame) -> Option<(Verdict, String)> {
        let Some(Loss::Died { cause, how, stderr }) = worker::rehearse(self.target, problem) else { return None };
        let words = stderr.lines().last().unwrap_or(&how);
        // The ops of the table gain forms all the time, and an assertion is how a constructor says that it lacks one.
        let lacks_form = !case.op().is_of_every_backend() && words.contains("GGML_ASSERT(");
        Some(match loss::excuse(cause, &stderr) {
            Some(reason) => (Verdict::Skipped, reason),
            None if lacks_form => (Verdict::Unsupported, format!("this build's constructor refuses it: {words}")),
            None => (Verdict::Skipped, format!("{UNKNOWN_ABI}: the library rejects the op: {words}")),
        })
    }

    fn after_loss(&mut self, case: &Case, problem: &Frame, loss: Loss) -> CaseResult {
        let entry = Entry::new(self.target, case);
        if let Some(reason) = self.target.server().and_then(|server| loss::of_server(server, &loss)) {
            return entry.not_run(Verdict::Skipped, &reason);
        }
        match loss {
            Loss::Died { cause, how, stderr } => {
                let excuse = loss::excuse(cause, &stderr).map(|reason| (Verdict::Skipped, reason));
                match excuse.or_else(|| self.rejection(case, problem)) {
                    Some((verdict, reason)) => entry.not_run(verdict, &reason),
                    None => entry.lost(Verdict::Crash, cause, how, stderr),
                }
            }
            Loss::Hung { after, stderr } => {
                self.pace.has_hung = true;
                entry.lost(Verdict::Timeout, "hang", format!("no answer within {after:.0?}"), stderr)
            }
            Loss::StillCompiling { .. } => {
                self.slow_to_compile.push((case.op(), case.types()));
                entry.not_run(Verdict::Skipped, &format!("{loss}; --timeout gives it longer"))
            }
            Loss::Interrupted | Loss::OutOfTime => entry.not_run(Verdict::Skipped, &loss.to_string()),
        }
    }

    /// The result of an answer that [`Runner::ask`] gave.
    pub fn judge(&mut self, prepared: &Prepared, answer: &Answer) -> CaseResult {
        self.result(&prepared.case, answer, prepared.judge_for(self.target, &answer.outputs))
    }

    /// The same, once it has been judged.
    pub fn result(&mut self, case: &Case, answer: &Answer, judgement: Option<Judgement>) -> CaseResult {
        let entry = Entry::new(self.target, case);
        match judgement {
            Some(judgement) => entry.judged(judgement, &answer.damage),
            None => {
                let stderr = self.worker.take().map(Worker::stop).unwrap_or_default();
                entry.lost(Verdict::Crash, "unknown", "the answer has the wrong size".to_owned(), stderr)
            }
        }
    }

    fn attempt_in_slabs(&mut self, case: &Case, slabs: &Slabs) -> Result<CaseResult, Box<CaseResult>> {
        if let Some(shortage) = slabs.shortage.as_ref().filter(|_| self.target.family() != Family::Ggml) {
            return Ok(Entry::new(self.target, case).not_run(Verdict::Skipped, &shortage.to_string()));
        }
        let (outline, mut judgement) = (Frame::of_outline(&slabs.sketch.problem), None);
        let answer = self.ask_by(case, &outline, |worker, patience| slabs.run(worker, patience, &mut judgement))?;
        Ok(self.result(case, &answer, judgement))
    }

    /// Runs a case once, and judges it.
    pub fn attempt(&mut self, ready: &Ready) -> CaseResult {
        let result = match ready {
            Ready::Whole(whole) => self.ask(&whole.case, &whole.problem).map(|answer| self.judge(whole, &answer)),
            Ready::InSlabs(slabs) => self.attempt_in_slabs(ready.case(), slabs),
        };
        result.unwrap_or_else(|result| *result)
    }
}
