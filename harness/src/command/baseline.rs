//! `conform baseline`.

use std::path::{Path, PathBuf};

use conform_reports::{Baseline, CaseResult, Report, Verdict, terminal::count};

use super::outputs::File;
use crate::{
    command::{
        cli::BaselineArguments,
        exit::{Error, Exit},
        output,
    },
    exec::run::UNKNOWN_ABI,
};

/// A skip that the build itself calls for comes again on every machine. Any other was for want of something.
fn is_starved(result: &CaseResult) -> bool {
    result.verdict == Verdict::Skipped && !result.detail.as_deref().is_some_and(|why| why.starts_with(UNKNOWN_ABI))
}

/// Opens a report, if a baseline can be made of it.
fn open(path: &Path, out: &File, accepts_skips: bool) -> Result<Report, Error> {
    let mut report = Report::open(path)?;
    report.rank_findings();
    let refusal = |reason: &str| format!("{} cannot be a baseline: {reason}", path.display());
    // What was left out is for the baseline to accept or not.
    let gap = report.gap().filter(|gap| *gap != report.left_out.join("\n"));
    if let Some(reason) = report.lacks_results().or(gap).or(out.is(path).then_some("--out would replace it")) {
        return Err(Error::Usage(refusal(reason)));
    }
    let starved: Vec<&CaseResult> = report.results.iter().filter(|result| is_starved(result)).collect();
    match starved.first().filter(|_| !accepts_skips) {
        None => Ok(report),
        Some(CaseResult { case, target, detail, .. }) => Err(Error::CannotTest(refusal(&format!(
            "it skipped {}, such as {case} on {target}: {}\n\
             a gate would never ask for them; run them with `conform run --resume`, or give --accept-skips",
            count(starved.len(), "case"),
            detail.as_deref().unwrap_or_default(),
        )))),
    }
}

pub(crate) fn baseline(arguments: &BaselineArguments) -> Result<Exit, Error> {
    let out = arguments.out.as_deref().unwrap_or(Path::new("-"));
    let file = File::new(out)?;
    let reports = arguments.reports.iter().map(|path| open(path, &file, arguments.accept_skips));
    let reports = reports.collect::<Result<Vec<_>, Error>>()?;
    if reports.iter().any(|report| report.revision != reports[0].revision) {
        return Err(Error::Usage(
            "the reports are of different revisions of the suites; run the older again".to_owned(),
        ));
    }
    if reports.iter().any(|report| report.seed != reports[0].seed) {
        return Err(Error::Usage("the reports have different seeds, and a baseline has one".to_owned()));
    }
    let text = Baseline::describe(&reports);
    // An older one holds people's notes.
    if file.is(out) && std::fs::read(out).is_ok_and(|older| !older.is_empty() && older != text.as_bytes()) {
        let kept = PathBuf::from(format!("{}.bak", out.display()));
        std::fs::copy(out, &kept)
            .map_err(|error| Error::CannotTest(format!("cannot write {}: {error}", kept.display())))?;
        output::warning(&format!("the older baseline is now {}", kept.display()));
    }
    file.write(&text).map(|()| Exit::Clean)
}
