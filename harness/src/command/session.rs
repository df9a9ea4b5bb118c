//! What the verbs that run cases share: finding the targets, and turning what they did into a report and an exit code.

use std::{
    path::Path,
    time::{Duration, SystemTime},
};

use conform_backends::Family;
use conform_ops::{Case, DType, Suite};
use conform_reference::Class;
use conform_reports::{CaseResult, FORMAT, Journal, Report, terminal};

use super::{Outputs, progress::Progress, report::BaselineCheck};
use crate::{
    command::{
        cli::{FailOn, Gate, Judging},
        exit::{Error, Exit},
        output,
    },
    exec::{
        counterpart::Counterparts,
        run::{self, Outcome, Settings},
        targets::{Selection, expect_devices, is_expected, record},
    },
    explain::{Inquiry, count_groups},
    source::plan::Mistake,
    system::{self, machine, privacy::Scrubber},
};

/// Writes results down as they come.
pub(super) struct Recorder {
    scrubber: Scrubber,
    journal: Option<Journal>,
    is_stuck: bool,
}

impl Recorder {
    /// A full disk does not end the run: its findings still reach the terminal.
    pub fn record(&mut self, result: &CaseResult) {
        let Some(journal) = self.journal.as_mut().filter(|_| !self.is_stuck) else { return };
        let mut result = result.clone();
        self.scrubber.result(&mut result);
        if let Err(error) = journal.append(&result) {
            output::warning(&format!("cannot add to {}: {error}", journal.path().display()));
            self.is_stuck = true;
        }
    }
}

/// Shows each result's progress, and writes it down.
pub(super) struct Observers<'a>(pub Progress, pub &'a mut Recorder);

impl run::Observer for Observers<'_> {
    fn starts(&mut self, case: &Case) {
        self.0.start(case);
    }

    fn finishes(&mut self, result: &CaseResult) {
        self.0.record(result);
        self.1.record(result);
    }
}

pub(super) struct Session<'a> {
    arguments: &'a Judging,
    outputs: Outputs,
    baseline: BaselineCheck,
    pub recorder: Recorder,
    pub selection: Selection,
    pub settings: Settings,
}

/// The start of every report.
pub(super) fn blank_report(scrubber: &Scrubber) -> Report {
    Report {
        format: FORMAT,
        version: env!("CARGO_PKG_VERSION").to_owned(),
        date: Some(humantime::format_rfc3339(SystemTime::now()).to_string()[..10].to_owned()),
        revision: Some(Suite::REVISION),
        machine: Some(machine::machine(scrubber)),
        ..Report::default()
    }
}

impl<'a> Session<'a> {
    /// `read` makes the verb's cases, given the loaded library's own types.
    pub fn start<T>(
        arguments: &'a Judging,
        gate: &Gate,
        repeat: usize,
        read: impl Fn(&[DType]) -> Result<T, Mistake>,
    ) -> Result<(Session<'a>, T), Error> {
        let outputs = Outputs::new(&arguments.renderings, gate.baseline.as_deref().as_slice())?;
        let (baseline, lib) = (BaselineCheck::new(gate)?, arguments.build.lib.as_deref());
        arguments.jobs.into_iter().for_each(|jobs| system::use_cores(jobs.into()));
        // Mistakes are reported before any device is touched, but a type is one only if the library lacks it too.
        let with_known_types = match read(&[]) {
            Err(mistake) if lib.is_none() || !mistake.is_unknown_type() => return Err(mistake.into()),
            read => read.ok(),
        };
        system::catch_interrupts();
        if arguments.memory.is_some() {
            system::return_freed_memory();
        }
        let mut selection = Selection::find(
            &arguments.backends,
            lib,
            &arguments.build.servers,
            arguments.all_variants,
            arguments.timeout,
        )?;
        let cases = with_known_types
            .filter(|_| selection.foreign_types.is_empty())
            .map_or_else(|| read(&selection.foreign_types), Ok)?;
        let absent = selection.absent.iter().filter(|(family, _)| *family != Family::Ggml);
        selection.warnings.extend(absent.map(|(family, reason)| format!("no {family} target: {reason}")));
        selection.warnings.iter().for_each(|warning| output::warning(warning));
        expect_devices(&arguments.expected_devices, &selection.targets)?;
        let library = selection.targets.iter().find(|target| target.family() == Family::Ggml).cloned();
        let (seed, loosest) = (arguments.seed.unwrap_or(0), arguments.require.unwrap_or(Class::LOOSEST));
        let scrubber = Scrubber::new();
        let servers = arguments.build.servers.iter().map(|server| scrubber.shell_word(server.as_ref()));
        let settings = Settings {
            servers: servers.collect(),
            timeout: arguments.timeout,
            memory: arguments.memory,
            loosest,
            repeat,
            library,
            ..Settings::new(seed)
        };
        let recorder = Recorder { scrubber, journal: None, is_stuck: false };
        Ok((Session { arguments, outputs, baseline, recorder, selection, settings }, cases))
    }

    /// Lets several workers share all but so many first cases, unless the baseline has a fault that depends on their order.
    pub fn keep_in_order(&mut self, count: usize) {
        self.settings.in_order = if self.baseline.has_history() { usize::MAX } else { count };
    }

    /// A report with no results yet.
    pub fn report(&self, suite: Option<Suite>) -> Report {
        let (scrubber, mut counterparts) = (&self.recorder.scrubber, Counterparts::default());
        // The terminal shows no hashes.
        let build =
            self.selection.library.as_ref().zip(self.arguments.build.lib.as_ref()).filter(|_| self.outputs.has_files());
        Report {
            suite: suite.map(|suite| suite.to_string()),
            seed: self.settings.seed,
            require: self.arguments.require.map(|class| class.to_string()),
            fail_on: self.arguments.fail_on.and_then(FailOn::recorded),
            warnings: self.selection.warnings.iter().map(|warning| scrubber.text(warning)).collect(),
            library: build.map(|(build, path)| machine::library(build, path, scrubber)),
            targets: self.selection.targets.iter().map(|target| record(target, &mut counterparts, scrubber)).collect(),
            ..blank_report(scrubber)
        }
    }

    /// Puts the report on disk as far as it goes. `resumed` is the partial one that it goes on from.
    pub fn begin(&mut self, report: &Report, resumed: Option<&Path>) -> Result<(), Error> {
        self.recorder.journal = self.outputs.journal(report, resumed)?;
        Ok(())
    }

    pub fn inquiry<'b>(&'b self, budget: Duration, groups: usize, dump: Option<&'b Path>) -> Inquiry<'b> {
        let lib = self.arguments.build.lib.as_deref().map(|lib| self.recorder.scrubber.shell_word(lib));
        let foreign = &self.selection.foreign_types[..];
        Inquiry {
            settings: &self.settings,
            lib,
            foreign,
            budget,
            groups,
            dump,
            counterparts: Counterparts::default(),
            warn: output::warning,
        }
    }

    /// Runs the cases that the report has no result for, and gives it the findings. `budget` says how long those may be
    /// looked into, and may move the deadline.
    pub fn run(
        &mut self,
        cases: &[Case],
        report: &mut Report,
        budget: impl FnOnce(&mut Settings) -> Duration,
        dump: Option<&Path>,
    ) -> Vec<Outcome> {
        let targets = &self.selection.targets;
        let mut observers =
            Observers(Progress::new(cases.len(), targets.len(), report.results.len()), &mut self.recorder);
        let mut outcomes = run::run(cases, targets, &self.settings, &report.results, &mut observers);
        drop(observers);
        let budget = budget(&mut self.settings);
        let groups =
            outcomes.iter().map(|outcome| count_groups(cases, &outcome.results, &self.selection.foreign_types)).sum();
        if groups > 0 && !budget.is_zero() {
            output::stderr(&format!("Looking into {}, for up to {budget:.0?}\n", terminal::count(groups, "cause")));
        }
        let (mut inquiry, mut no_inquiry) =
            (self.inquiry(budget, groups, dump), self.inquiry(Duration::ZERO, groups, dump));
        for (target, outcome) in targets.iter().zip(&mut outcomes) {
            if let Some(reason) = &outcome.lost {
                report.warnings.push(self.recorder.scrubber.text(&format!("{} was given up: {reason}", target.name())));
            }
            // Every probe of a lost device would go wrong.
            let inquiry = if outcome.lost.is_some() { &mut no_inquiry } else { &mut inquiry };
            report.findings.extend(inquiry.findings(target, cases, &mut outcome.results));
        }
        outcomes
    }

    /// Why what the user asked for by name was not tested, if so.
    fn untested(&self, outcomes: &[Outcome]) -> Option<String> {
        let runs = || self.selection.targets.iter().zip(outcomes);
        let by_backend = self
            .selection
            .required
            .iter()
            .map(|one| (one.to_string(), runs().filter(|run| one.matches(run.0)).collect()));
        let by_device = self
            .arguments
            .expected_devices
            .iter()
            .map(|one| (one.clone(), runs().filter(|run| is_expected(one, run.0)).collect()));
        by_backend.chain(by_device).find_map(|(name, chosen): (String, Vec<_>)| {
            let lost = chosen.iter().find_map(|(target, outcome)| Some((target.name(), outcome.lost.as_ref()?)));
            let is_idle =
                !chosen.iter().flat_map(|(_, outcome)| &outcome.results).any(|result| result.verdict.is_tested());
            let lost = lost.map(|(name, reason)| format!("{name} was not tested to the end: {reason}"));
            lost.or(is_idle.then(|| format!("nothing was tested on {name}: every case was unsupported or skipped")))
        })
    }

    /// Adds each target's results to the report, and prints and saves it.
    pub fn finish(self, report: Report, outcomes: Vec<Outcome>) -> Result<Exit, Error> {
        self.finish_with(report, outcomes, |_| {})
    }

    /// The same, with a last change to the report.
    pub fn finish_with(
        self,
        mut report: Report,
        outcomes: Vec<Outcome>,
        conclude: impl FnOnce(&mut Report),
    ) -> Result<Exit, Error> {
        report.complete = !system::interrupted();
        report.untested = report.untested.or_else(|| self.untested(&outcomes)).filter(|_| report.complete);
        report.results = outcomes.into_iter().flat_map(|outcome| outcome.results).collect();
        if report.boundaries.is_none() {
            report.summarize_precision();
        }
        self.recorder.scrubber.report(&mut report);
        self.baseline.check(&mut report);
        conclude(&mut report);
        let render = if self.arguments.details { terminal::report } else { terminal::brief };
        self.outputs.print(&render(&report));
        let partial = self.recorder.journal.as_ref().map(|journal| journal.path().display().to_string());
        self.outputs.publish(&report, self.recorder.journal)?;
        match partial {
            _ if report.complete => BaselineCheck::exit(report.outcome(), report.gap()),
            Some(path) => Err(Error::CannotTest(format!("interrupted; the results so far are in {path}"))),
            None => Err(Error::CannotTest("interrupted".to_owned())),
        }
    }
}
