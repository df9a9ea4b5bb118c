//! What `run` and `sweep` share: finding the targets, and turning what they did into a report and an exit code.

use std::{path::Path, time::Duration};

use anstyle::AnsiColor;
use conform_backends::Family;
use conform_ops::{DType, Suite};
use conform_reference::Class;
use conform_reports::{FORMAT, Report, Verdict, terminal::count};

use super::Outputs;
use crate::{
    cli::{FailOn, Judging},
    exit::{Error, Exit},
    explain::{Controls, Inquiry},
    output,
    plan::Mistake,
    run::{Outcome, Settings},
    system,
    targets::{Selection, record},
};

pub(super) struct Session<'a> {
    arguments: &'a Judging,
    outputs: Outputs,
    pub selection: Selection,
    pub settings: Settings,
}

impl<'a> Session<'a> {
    /// `read` makes the verb's cases, given the loaded library's own types.
    pub fn start<T>(
        arguments: &'a Judging,
        repeat: usize,
        read: impl Fn(&[DType]) -> Result<T, Mistake>,
    ) -> Result<(Session<'a>, T), Error> {
        let (outputs, lib) = (Outputs::new(arguments.common.json.as_deref())?, arguments.common.lib.as_deref());
        // Mistakes are reported before any device is touched, but a type is one only if the library lacks it too.
        if let Some(mistake) = read(&[]).err().filter(|mistake| lib.is_none() || !mistake.is_unknown_type()) {
            return Err(mistake.into());
        }
        system::catch_interrupts();
        let mut selection = Selection::find(&arguments.backends, lib, arguments.all_variants)?;
        let cases = read(&selection.foreign_types)?;
        let absent = selection.absent.iter().filter(|(family, _)| *family != Family::Ggml);
        selection.warnings.extend(absent.map(|(family, reason)| format!("no {family} target: {reason}")));
        selection.warnings.iter().for_each(|warning| output::warning(warning));
        let library = selection.targets.iter().find(|target| target.family() == Family::Ggml).cloned();
        let loosest = arguments.require.unwrap_or(Class::LOOSEST);
        let settings = Settings { seed: arguments.seed, timeout: arguments.timeout, loosest, repeat, library };
        Ok((Session { arguments, outputs, selection, settings }, cases))
    }

    /// A report with no results yet.
    pub fn report(&self, suite: Option<Suite>) -> Report {
        Report {
            format: FORMAT,
            version: env!("CARGO_PKG_VERSION").to_owned(),
            suite: suite.map(|suite| suite.to_string()),
            seed: self.settings.seed,
            require: self.arguments.require.map(|class| class.to_string()),
            complete: true,
            warnings: self.selection.warnings.clone(),
            targets: self.selection.targets.iter().map(record).collect(),
            findings: Vec::new(),
            boundaries: None,
            precision: Vec::new(),
            results: Vec::new(),
        }
    }

    pub fn inquiry(&self, budget: Duration, groups: usize, dump: Option<&'a Path>) -> Inquiry<'_> {
        let (lib, foreign) = (self.arguments.common.lib.as_deref(), &self.selection.foreign_types[..]);
        Inquiry { settings: &self.settings, lib, foreign, budget, groups, dump, controls: Controls::default() }
    }

    /// Why the run cannot be called clean even without findings, if so.
    fn untested(&self, outcomes: &[Outcome]) -> Option<String> {
        let tested = |outcome: &Outcome| outcome.results.iter().any(|result| result.verdict.is_tested());
        for selector in &self.selection.required {
            let chosen = || self.selection.targets.iter().zip(outcomes).filter(|(target, _)| selector.matches(target));
            if let Some((target, reason)) =
                chosen().find_map(|(target, outcome)| Some((target, outcome.lost.as_ref()?)))
            {
                return Some(format!("{} was not tested to the end: {reason}", target.name()));
            }
            if !chosen().any(|(_, outcome)| tested(outcome)) {
                return Some(format!("nothing was tested on {selector}: every case was unsupported or skipped"));
            }
        }
        (!outcomes.iter().any(tested)).then(|| "nothing was tested: every case was unsupported or skipped".to_owned())
    }

    /// Adds each target's results to the report, and prints and saves it.
    pub fn finish(
        self,
        mut report: Report,
        outcomes: Vec<Outcome>,
        render: fn(&Report) -> String,
    ) -> Result<Exit, Error> {
        let gap = self.untested(&outcomes);
        report.complete = !system::interrupted();
        report.results.extend(outcomes.into_iter().flat_map(|outcome| outcome.results));
        report.findings.sort_by_key(|finding| finding.smallest.verdict);
        self.outputs.print(&render(&report));
        self.outputs.save(&report)?;

        let counts = |verdict: Verdict| verdict != Verdict::Hazard || self.arguments.fail_on == FailOn::Hazard;
        let failed = report.findings.iter().any(|finding| counts(finding.smallest.verdict));
        match gap {
            _ if !report.complete => return Err(Error::CannotTest("interrupted".to_owned())),
            Some(gap) if !failed => return Err(Error::CannotTest(gap)),
            Some(gap) => output::warning(&gap),
            None => {}
        }
        self.outputs.print(&closing_line(&report, failed));
        Ok(if failed { Exit::Findings } else { Exit::Clean })
    }
}

fn closing_line(report: &Report, failed: bool) -> String {
    let with = |wanted: fn(Verdict) -> bool| report.results.iter().filter(|result| wanted(result.verdict)).count();
    let (tested, not_run) = (with(Verdict::is_tested), with(|verdict| !verdict.is_tested()));
    let style = if failed { AnsiColor::Red } else { AnsiColor::Green }.on_default().bold();
    let headline = match report.findings.len() {
        0 => "No findings".to_owned(),
        findings if failed => count(findings, "finding"),
        findings => format!("{}, allowed by --fail-on fail,", count(findings, "hazard")),
    };
    let rest = if not_run > 0 { format!("; {not_run} more did not run") } else { String::new() };
    format!("\n{style}{headline}{style:#} in {}{rest}.\n", count(tested, "result"))
}
