//! `conform report` and `conform merge`.

use std::path::{Path, PathBuf};

use conform_reports::{Baseline, Leniency, Outcome, Report, terminal};

use super::{Outputs, site};
use crate::command::{
    cli::{Gate, MergeArguments, ReportArguments, Retelling},
    exit::{Error, Exit},
    output,
};

/// Holds reports against the baseline, if there is one.
pub(super) struct BaselineCheck(Option<(Baseline, Leniency)>);

impl BaselineCheck {
    pub fn new(gate: &Gate) -> Result<BaselineCheck, Error> {
        let leniency = if gate.allow_fixed { Leniency::AllowFixed } else { Leniency::Strict };
        Ok(BaselineCheck(
            gate.baseline.as_deref().map(Baseline::open).transpose()?.map(|baseline| (baseline, leniency)),
        ))
    }

    pub fn has_history(&self) -> bool {
        self.0.as_ref().is_some_and(|(baseline, _)| baseline.has_history())
    }

    pub fn check(&self, report: &mut Report) {
        self.0.iter().for_each(|(baseline, leniency)| baseline.check(report, *leniency));
        report.note_left_out();
        report.rank_findings();
    }

    /// `gap` is what was not tested.
    pub fn exit(outcome: Outcome, gap: Option<&str>) -> Result<Exit, Error> {
        match outcome {
            Outcome::Clean => Ok(Exit::Clean),
            Outcome::Untested => Err(Error::CannotTest(gap.unwrap_or_default().to_owned())),
            Outcome::Findings => {
                gap.into_iter().for_each(output::warning);
                Ok(Exit::Findings)
            }
        }
    }
}

fn retell(report: &mut Report, how: &Retelling, inputs: &[PathBuf]) -> Result<Exit, Error> {
    let inputs: Vec<&Path> = inputs.iter().chain(&how.gate.baseline).map(PathBuf::as_path).collect();
    let (outputs, baseline) = (Outputs::new(&how.renderings, &inputs)?, BaselineCheck::new(&how.gate)?);
    if how.gate.baseline.is_some() && !report.omitted.is_empty() {
        return Err(Error::Usage(format!("{} is compact, and a baseline needs every result", inputs[0].display())));
    }
    if let Some(fail_on) = how.fail_on {
        report.fail_on = fail_on.recorded();
        report.drop_baseline();
    }
    baseline.check(report);
    outputs.print(&(terminal::setting(report) + &terminal::report(report)));
    if how.compact {
        report.compact();
    }
    outputs.publish(report, None)?;
    let is_gate = how.fail_on.is_some() || how.gate.baseline.is_some();
    if is_gate { BaselineCheck::exit(report.outcome(), report.gap()) } else { Ok(Exit::Clean) }
}

pub(crate) fn report(arguments: &ReportArguments) -> Result<Exit, Error> {
    match &arguments.reports[..] {
        [path] if !path.is_dir() => retell(&mut Report::open(path)?, &arguments.retelling, &arguments.reports),
        paths => site::build(paths, &arguments.retelling),
    }
}

pub(crate) fn merge(arguments: &MergeArguments) -> Result<Exit, Error> {
    let shards = arguments.shards.iter().map(|path| Ok((path.display().to_string(), Report::open(path)?)));
    let mut whole = conform_reports::merge(shards.collect::<Result<_, Error>>()?).map_err(Error::Usage)?;
    let exit = retell(&mut whole, &arguments.retelling, &arguments.shards)?;
    // A run that tested too little never exits 0, however it was divided.
    match whole.gap().filter(|_| exit == Exit::Clean) {
        Some(gap) => Err(Error::CannotTest(gap.to_owned())),
        None => Ok(exit),
    }
}
