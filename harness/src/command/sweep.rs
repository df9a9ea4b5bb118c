//! `conform sweep`.

use std::time::Duration;

use conform_ops::{Case, DType};
use conform_reports::{Verdict, terminal};

use super::session::Session;
use crate::{
    command::{
        cli::SweepArguments,
        exit::{Error, Exit},
        output,
    },
    exec::{probe::Prober, run::Outcome},
    explain::{axis::Axis, sweep},
    source::plan::{self, Mistake},
};

/// The case, and the one to judge after it.
fn cases(arguments: &SweepArguments, foreign: &[DType]) -> Result<(Case, Option<Case>), Mistake> {
    let then = arguments.then.as_deref().map(|id| plan::case(id, foreign)).transpose()?;
    Ok((plan::case(&arguments.case, foreign)?, then))
}

/// The key to sweep, if the case has it and takes the range.
fn key(arguments: &SweepArguments, case: &Case) -> Result<&'static str, Error> {
    let usage = |text: String| Error::Usage(format!("--over: {text}"));
    let (name, wanted) = (&arguments.over.key, &arguments.over.range);
    let key = case
        .op()
        .key(if name.eq_ignore_ascii_case("magnitude") { "mag" } else { name })
        .map_err(|error| usage(error.to_string()))?;
    let range = key.range().ok_or_else(|| usage(format!("`{}` is not an integer key", key.name())))?;
    if !range.contains(wanted.start()) || !range.contains(wanted.end()) {
        return Err(usage(format!("`{}` takes {} to {}", key.name(), range.start(), range.end())));
    }
    if (Axis { case, key: key.name() }).landmarks(wanted.clone()).is_empty() {
        let reason =
            case.with(key.name(), &conform_ops::Value::Int(*wanted.start())).err().map(|error| error.to_string());
        return Err(usage(format!("no value in the range is well formed: {}", reason.unwrap_or_default())));
    }
    Ok(key.name())
}

pub(crate) fn sweep(arguments: &SweepArguments) -> Result<Exit, Error> {
    if let Ok((case, _)) = cases(arguments, &[]) {
        key(arguments, &case)?;
    }
    let (mut session, (case, then)) =
        Session::start(&arguments.judging, &Default::default(), 1, |foreign| cases(arguments, foreign))?;
    let axis = Axis { case: &case, key: key(arguments, &case)? };
    let (mut report, mut outcomes, mut boundaries) = (session.report(None), Vec::new(), Vec::new());
    session.begin(&report, None)?;
    for target in &session.selection.targets {
        output::stderr(&format!("Sweeping {} on {}\n", axis.key, terminal::plain(&target.name())));
        let alone = then
            .as_ref()
            .and_then(|then| Prober::new(target, &session.settings, None).probe(std::slice::from_ref(then)));
        if let Some(alone) = alone.filter(|alone| alone.verdict != Verdict::Pass) {
            return Err(Error::CannotTest(format!(
                "--then needs a case that passes, and this one is {} on {}",
                alone.verdict, alone.target
            )));
        }
        let found = sweep::sweep(&axis, arguments.over.range.clone(), then.as_ref(), target, &session.settings);
        if found.is_cut_short {
            let warning =
                format!("{} changes too often for every boundary to be found; sweep a shorter range", target.name());
            output::warning(&warning);
            report.warnings.push(warning);
        }
        // A victim's result stands for the value that provoked it, and follows that value's own case in a finding.
        let (mut cases, mut results): (Vec<Case>, Vec<_>) = found.results.into_iter().unzip();
        for (case, result) in cases.iter_mut().zip(&results) {
            *case = then.clone().filter(|_| !result.after.is_empty()).unwrap_or(case.clone());
        }
        let mut findings = session.inquiry(Duration::ZERO, 0, None).findings(target, &cases, &mut results);
        for finding in &mut findings {
            let bounds = |boundary: &&conform_reports::Boundary| {
                [&boundary.from_cause, &boundary.to_cause].contains(&&finding.smallest.cause)
            };
            (finding.boundaries, finding.out_of_time) =
                (found.boundaries.iter().filter(bounds).take(4).cloned().collect(), false);
        }
        report.findings.extend(findings);
        boundaries.extend(found.boundaries);
        outcomes.push(Outcome { results, lost: found.lost });
    }
    report.boundaries = Some(boundaries);
    session.finish(report, outcomes)
}
