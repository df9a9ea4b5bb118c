//! `conform run`.

use anstyle::AnsiColor;
use conform_backends::Family;
use conform_reports::{
    FORMAT, Report, Verdict,
    terminal::{self, count},
};

use super::Outputs;
use crate::{
    cli::{FailOn, RunArguments},
    exit::{Error, Exit},
    output,
    plan::Plan,
    run::{self, Outcome, findings, precision},
    system,
    targets::{Selection, record},
};

pub(crate) fn run(arguments: &RunArguments) -> Result<Exit, Error> {
    let outputs = Outputs::new(arguments.common.json.as_deref())?;
    let (plan, lib) =
        (|foreign| Plan::new(&arguments.cases, &arguments.filters, foreign), arguments.common.lib.as_deref());
    // Mistakes are reported before any device is touched, but a type is one only if the library lacks it too.
    if let Some(mistake) = plan(&[]).err().filter(|mistake| lib.is_none() || !mistake.is_unknown_type()) {
        return Err(mistake.into());
    }
    system::catch_interrupts();
    let mut selection = Selection::find(&arguments.backends, lib, arguments.all_variants)?;
    let plan = plan(&selection.foreign_types)?;
    if plan.cases.is_empty() {
        return Err(Error::CannotTest("nothing was tested: no case matches these filters".to_owned()));
    }
    let absent = selection.absent.iter().filter(|(family, _)| *family != Family::Ggml);
    selection.warnings.extend(absent.map(|(family, reason)| format!("no {family} target: {reason}")));
    selection.warnings.iter().for_each(|warning| output::warning(warning));

    let outcomes = run::run(&plan.cases, &selection.targets, arguments.seed, arguments.timeout);
    let gap = untested(&selection, &outcomes);
    let report = assemble(arguments, &plan, selection, outcomes);
    outputs.print(&terminal::report(&report));
    outputs.save(&report)?;

    let counts = |verdict: Verdict| verdict != Verdict::Hazard || arguments.fail_on == FailOn::Hazard;
    let failed = report.findings.iter().any(|finding| counts(finding.smallest.verdict));
    match gap {
        _ if !report.complete => return Err(Error::CannotTest("interrupted".to_owned())),
        Some(gap) if !failed => return Err(Error::CannotTest(gap)),
        Some(gap) => output::warning(&gap),
        None => {}
    }
    outputs.print(&closing_line(&report, failed));
    Ok(if failed { Exit::Findings } else { Exit::Clean })
}

/// Why the run cannot be called clean even without findings, if so.
fn untested(selection: &Selection, outcomes: &[Outcome]) -> Option<String> {
    let tested = |outcome: &Outcome| outcome.results.iter().any(|result| result.verdict.is_tested());
    for selector in &selection.required {
        let chosen = || selection.targets.iter().zip(outcomes).filter(|(target, _)| selector.matches(target));
        if let Some((target, reason)) = chosen().find_map(|(target, outcome)| Some((target, outcome.lost.as_ref()?))) {
            return Some(format!("{} was not tested to the end: {reason}", target.name()));
        }
        if !chosen().any(|(_, outcome)| tested(outcome)) {
            return Some(format!("nothing was tested on {selector}: every case was unsupported or skipped"));
        }
    }
    (!outcomes.iter().any(tested)).then(|| "nothing was tested: every case was unsupported or skipped".to_owned())
}

fn assemble(arguments: &RunArguments, plan: &Plan, selection: Selection, outcomes: Vec<Outcome>) -> Report {
    let mut report = Report {
        format: FORMAT,
        version: env!("CARGO_PKG_VERSION").to_owned(),
        suite: plan.suite.map(|suite| suite.to_string()),
        seed: arguments.seed,
        complete: !system::interrupted(),
        warnings: selection.warnings,
        targets: selection.targets.iter().map(record).collect(),
        findings: Vec::new(),
        precision: Vec::new(),
        results: Vec::new(),
    };
    for (target, Outcome { results, .. }) in selection.targets.iter().zip(outcomes) {
        let lib = arguments.common.lib.as_deref().filter(|_| target.family() == Family::Ggml);
        report.findings.extend(findings::group(
            &plan.cases,
            &results,
            &findings::Invocation { lib, seed: arguments.seed },
        ));
        report.precision.extend(precision::summarize(&plan.cases, &results));
        report.results.extend(results);
    }
    report.findings.sort_by_key(|finding| finding.smallest.verdict);
    report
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
