//! One target's way through cases that are chosen as it goes.

use std::{
    panic,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use conform_backends::Target;
use conform_ops::Case;
use conform_reports::{CaseResult, Verdict};

use super::{
    Ready, Runner, Settings,
    lane::{Lane, flaky},
    supply::Supply,
};
use crate::exec::targets::is_host;

/// How often a kernel runs in a trial for a race. One that strikes once in 16 is missed in 1 trial of 4,000.
const RACE_RUNS: usize = 128;
/// A small case that takes this long has waited for a compiler. A processor has none but may be busy, so it gets longer.
const STALL: Duration = Duration::from_millis(200);
const STALL_ON_HOST: Duration = Duration::from_secs(2);

/// What became of a case.
pub(crate) struct Ran {
    pub result: CaseResult,
    /// How long its kernel took to compile, if that was long.
    pub compiling: Option<Duration>,
    /// Whether that did not end in time.
    pub is_given_up: bool,
    /// How often the kernel ran under load.
    pub runs: usize,
}

/// Cases that are being prepared, to be run or passed over in their order.
pub(crate) struct Batch(Supply);

impl Batch {
    pub fn pass_over(&mut self) {
        self.0.next();
    }
}

pub(crate) struct Stream<'a> {
    settings: &'a Settings,
    lane: Lane<'a>,
    /// A second worker on the same device, which is the load in a trial for a race.
    rival: Runner<'a>,
}

impl<'a> Stream<'a> {
    /// `compiling` is how long one kernel may take to compile.
    pub fn new(target: &'a Target, settings: &'a Settings, compiling: Duration) -> Stream<'a> {
        let mut lane = Lane::new(target, settings);
        lane.runner.hurry(compiling);
        Stream { settings, rival: lane.runner.sibling(), lane }
    }

    /// Why the target cannot be used any more, if so.
    pub fn lost(&self) -> Option<&String> {
        self.lane.runner.lost.as_ref()
    }

    pub fn prepare(&self, cases: Vec<Case>) -> Batch {
        Batch(Supply::start(cases.into_iter().map(|case| (case, vec![0])).collect(), 1, self.settings).remove(0))
    }

    /// How much longer a case took than it does a second time, if that is much.
    fn compiling(&mut self, prepared: &Ready, first: Duration) -> Option<Duration> {
        let stall = if is_host(self.lane.target) { STALL_ON_HOST } else { STALL };
        let start = (first > stall).then(Instant::now)?;
        self.lane.runner.attempt(prepared);
        first.checked_sub(2 * start.elapsed()).filter(|extra| *extra > stall)
    }

    /// Runs a case that has passed in two workers at once, until it goes wrong, has run often enough, or time is up.
    fn race(&mut self, prepared: &Ready, end: Instant) -> (Option<CaseResult>, usize) {
        let (runs, lost) = (AtomicUsize::new(0), AtomicUsize::new(0));
        let repeat = |runner: &mut Runner| {
            while runs.load(Relaxed) < RACE_RUNS && lost.load(Relaxed) == 0 && Instant::now() < end {
                let result = runner.attempt(prepared);
                if result.verdict != Verdict::Pass {
                    lost.fetch_add(usize::from(result.verdict.is_finding()), Relaxed);
                    return Some(result).filter(|result| result.verdict.is_finding());
                }
                runs.fetch_add(prepared.rounds(), Relaxed);
            }
            None
        };
        // An RPC server has one client at a time.
        let (has_rival, rival) = (self.lane.target.server().is_none(), &mut self.rival);
        let wrong = thread::scope(|scope| {
            let other = scope.spawn(|| has_rival.then(|| repeat(rival)).flatten());
            repeat(&mut self.lane.runner).or(other.join().unwrap_or_else(|bug| panic::resume_unwind(bug)))
        });
        (wrong.map(flaky), runs.into_inner())
    }

    /// Runs the next case of a batch, and if it passes tries it for a race for up to `racing`. `None` once time is up.
    pub fn run(&mut self, batch: &mut Batch, case: &Case, racing: Duration) -> Option<Ran> {
        let job = batch.0.next()?;
        let (had_worker, start) = (self.lane.runner.has_worker(), Instant::now());
        let result = self.lane.run(case, Ok(&job), &mut |_| None).clone();
        let (time, is_given_up) = (start.elapsed(), self.lane.runner.is_slow_to_compile(case));
        let mut ran = Ran { result, compiling: None, is_given_up, runs: 0 };
        if let (Ok(prepared), Verdict::Pass) = (&job.prepared, ran.result.verdict) {
            ran.compiling = had_worker.then(|| self.compiling(prepared, time)).flatten();
            if !racing.is_zero() {
                let (wrong, runs) = self.race(prepared, Instant::now() + racing);
                ran = Ran { result: wrong.unwrap_or(ran.result), runs, ..ran };
            }
        }
        if ran.result.verdict == Verdict::Flaky && !self.lane.racy.contains(&case.op()) {
            self.lane.racy.push(case.op());
        }
        Some(ran)
    }
}
