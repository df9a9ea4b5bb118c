//! `conform baseline`.

use std::path::{Path, PathBuf};

use conform_reports::{Baseline, Report};

use super::outputs::File;
use crate::{
    cli::BaselineArguments,
    exit::{Error, Exit},
    output,
};

pub(crate) fn baseline(arguments: &BaselineArguments) -> Result<Exit, Error> {
    let out = arguments.out.as_deref().unwrap_or(Path::new("-"));
    let file = File::new(out)?;
    let open = |path: &PathBuf| {
        let mut report = Report::open(path)?;
        report.rank_findings();
        match report.lacks_results().or(report.gap()).or(file.is(path).then_some("--out would replace it")) {
            Some(reason) => Err(Error::Usage(format!("{} cannot be a baseline: {reason}", path.display()))),
            None => Ok(report),
        }
    };
    let reports = arguments.reports.iter().map(open).collect::<Result<Vec<_>, Error>>()?;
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
