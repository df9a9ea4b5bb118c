//! `conform run`.

use conform_reports::terminal::{self, count};

use super::session::Session;
use crate::{
    cli::RunArguments,
    exit::{Error, Exit},
    explain, output,
    plan::Plan,
    run::{self, precision},
};

pub(crate) fn run(arguments: &RunArguments) -> Result<Exit, Error> {
    if let Some(folder) = &arguments.dump {
        let refuse =
            |error: std::io::Error| Error::Usage(format!("cannot write to {}: {}", folder.display(), error.kind()));
        std::fs::create_dir_all(folder).map_err(refuse)?;
    }
    let plan = |foreign: &_| Plan::new(&arguments.cases, &arguments.filters, foreign);
    let (session, Plan { suite, cases }) = Session::start(&arguments.judging, arguments.repeat as usize, plan)?;
    if cases.is_empty() {
        return Err(Error::CannotTest("nothing was tested: no case matches these filters".to_owned()));
    }
    let (targets, mut report) = (&session.selection.targets, session.report(suite));
    let mut outcomes = run::run(&cases, targets, &session.settings);

    let mut inquiry = session.inquiry(arguments.budget, 0, arguments.dump.as_deref());
    inquiry.groups =
        outcomes.iter().map(|outcome| explain::count_groups(&cases, &outcome.results, inquiry.foreign)).sum();
    if inquiry.groups > 0 && !arguments.budget.is_zero() {
        output::stderr(&format!(
            "Looking into {}, for up to {:.0?}\n",
            count(inquiry.groups, "cause"),
            arguments.budget
        ));
    }
    for (target, outcome) in targets.iter().zip(&mut outcomes) {
        report.findings.extend(inquiry.findings(target, &cases, &mut outcome.results));
        report.precision.extend(precision::summarize(&cases, &outcome.results));
    }
    session.finish(report, outcomes, terminal::report)
}
