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
        step::{Leads, Stepper},
    },
};

/// The watched pass aims at this multiple of the undisturbed one's time, which leaves room under the limit of 4.
const SLOWDOWN: f64 = 2.5;
/// A short run is watched more closely than that, for up to this share of the budget.
const LEAST_SHARE: f64 = 0.05;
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
        let wanted = self.first.computing_time().mul_f64(SLOWDOWN).max(self.budget.mul_f64(LEAST_SHARE));
        Stepper::new(self.first, wanted.min(self.time_left() / 2), leads, ledger)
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
