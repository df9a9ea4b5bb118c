//! Runs the user's command again, within the budget.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use conform_reports::Pass as Entry;

use super::Progress;
use crate::{
    system,
    watch::{
        Ledger,
        pass::{self, End, Invocation, Observer, Pass, Recording, Role},
        step::{Allowance, Leads, Stepper},
    },
};

/// The watched pass aims at this multiple of the undisturbed one's time, which leaves room under the limit of 4.
const SLOWDOWN: f64 = 2.5;
/// A run of fewer tokens is watched more closely than that: it may take the first share of the budget to judge nodes whole,
/// and the second to pass over no graph.
const SHORT_TOKENS: usize = 2000;
const SHORT_SHARES: [f64; 2] = [0.05, 0.3];
const LEAST_PATIENCE: Duration = Duration::from_secs(10);

pub(super) struct Reruns<'a> {
    /// The user's own.
    pub invocation: Invocation,
    /// The nearest that can be watched, if that is another.
    pub twin: Option<Invocation>,
    pub first: &'a Recording,
    pub budget: Duration,
    pub deadline: Instant,
    pub folder: &'a Path,
    pub progress: &'a (dyn Fn(Progress) + Sync),
    pub passes: Vec<Entry>,
}

pub(super) fn entry(name: &str, recording: &Recording) -> Entry {
    Entry { name: name.to_owned(), seconds: recording.time.as_millis() as f64 / 1000.0, tokens: recording.tokens() }
}

impl<'a> Reruns<'a> {
    pub fn time_left(&self) -> Duration {
        if system::interrupted() { Duration::ZERO } else { self.deadline.saturating_duration_since(Instant::now()) }
    }

    pub fn stepper(&self, leads: Leads, ledger: Ledger) -> Stepper<'a> {
        let shares = if self.first.tokens() < SHORT_TOKENS { SHORT_SHARES } else { [0.0; 2] };
        let usual = self.first.computing_time().mul_f64(SLOWDOWN);
        let [wanted, most] = shares.map(|share| usual.max(self.budget.mul_f64(share)).min(self.time_left() / 2));
        Stepper::new(self.first, Allowance { wanted, most }, leads, ledger)
    }

    /// Runs a command as far as `horizon` came, in at most this share of the time that is left.
    pub fn run_command(
        &mut self,
        name: &str,
        invocation: &Invocation,
        observer: Option<&mut dyn Observer>,
        horizon: &Recording,
        share: f64,
    ) -> Recording {
        let time = self.time_left().mul_f64(share);
        if time.is_zero() {
            return Recording::with_end(End::OutOfTime);
        }
        (self.progress)(Progress::Pass { name, tokens: horizon.tokens() });
        let stem: String = name.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).take(40).collect();
        let log = self.folder.join(format!("logs/{}-{}.txt", self.passes.len(), stem.trim_matches('-')));
        let on_progress = |tokens| (self.progress)(Progress::Tokens(tokens));
        let role = Role::Repeat {
            first: self.first,
            horizon,
            deadline: Instant::now() + time,
            log: &log,
            on_progress: &on_progress,
        };
        let patience =
            if self.first.end == End::Hung { self.budget / 8 } else { (2 * self.first.time).max(LEAST_PATIENCE) };
        let run = pass::run(Pass { invocation, role, observer: observer.map(|observer| observer as _), patience });
        let recording = run.unwrap_or_else(|error| Recording::with_end(End::Failed(error.to_string())));
        self.passes.push(entry(name, &recording));
        recording
    }

    /// The same for the user's own command, or its twin.
    pub fn run(
        &mut self,
        name: &str,
        observer: Option<&mut dyn Observer>,
        horizon: &Recording,
        share: f64,
    ) -> Recording {
        self.run_command(name, &self.twin.as_ref().unwrap_or(&self.invocation).clone(), observer, horizon, share)
    }
}
