//! Progress on standard error: a bar on a terminal, and plain lines anywhere else.

use std::time::{Duration, Instant};

use conform_ops::Case;
use conform_reports::{
    CaseResult, Verdict,
    terminal::{count, plain},
};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::command::output;

/// The time between plain lines: often enough that a CI runner does not take the job for dead.
const INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct Progress {
    bar: ProgressBar,
    wrong: usize,
    last_line: Instant,
}

impl Progress {
    /// `done` results are there already.
    pub fn new(cases: usize, targets: usize, done: usize) -> Progress {
        output::stderr(&format!("Running {} on {}\n", count(cases, "case"), count(targets, "target")));
        Progress::of(ProgressBar::new((cases * targets) as u64).with_position(done as u64), "{bar:24} {pos}/{len}")
    }

    /// For as many cases as there is time for.
    pub fn for_a_time(budget: Duration, targets: usize) -> Progress {
        output::stderr(&format!("Hunting on {} for {budget:.0?}\n", count(targets, "target")));
        Progress::of(ProgressBar::no_length(), "{pos} cases in")
    }

    fn of(bar: ProgressBar, start: &str) -> Progress {
        let style = ProgressStyle::with_template(&format!("{start} {{elapsed}} {{prefix:.red}}{{wide_msg:.dim}}"));
        let bar = bar.with_style(style.expect("a valid template"));
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(500));
        }
        Progress { bar: bar.with_finish(ProgressFinish::AndClear), wrong: 0, last_line: Instant::now() }
    }

    pub fn start(&self, case: &Case) {
        self.bar.set_message(case.to_string());
    }

    pub fn record(&mut self, result: &CaseResult) {
        self.bar.inc(1);
        if result.verdict.is_finding() {
            self.wrong += 1;
            self.bar.set_prefix(format!("{} wrong ", self.wrong));
        }
        // Wrong numbers wait to be grouped, but the next crash may take the machine with it.
        if matches!(result.verdict, Verdict::Crash | Verdict::Timeout) {
            let line = format!("{} on {}: {}\n", result.verdict, plain(&result.target), result.case);
            self.bar.suspend(|| output::stderr(&line));
        }
        if self.bar.is_hidden() && self.last_line.elapsed() >= INTERVAL {
            self.last_line = Instant::now();
            let total = self.bar.length().map(|total| format!(" of {total}")).unwrap_or_default();
            output::stderr(&format!("{}{total} done, {} wrong\n", self.bar.position(), self.wrong));
        }
    }
}
