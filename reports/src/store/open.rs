//! Reads files as people save them, and reports as runs leave them.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use serde::Deserialize;

use super::journal::{ENDING, OPENING};
use crate::{FORMAT, Report};

/// About three million results.
const MAX_REPORT_BYTES: u64 = 1 << 30;

/// Why a file cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{file}{}: {reason}", line.map(|line| format!(":{line}")).unwrap_or_default())]
pub struct FileError {
    file: String,
    line: Option<usize>,
    reason: String,
    is_other_json: bool,
}

impl FileError {
    pub(crate) fn new(file: &str, line: Option<usize>, reason: impl Into<String>) -> FileError {
        FileError { file: file.to_owned(), line, reason: reason.into(), is_other_json: false }
    }

    /// Whether the file is sound JSON that was never a report.
    pub fn is_other_json(&self) -> bool {
        self.is_other_json
    }
}

/// A file's text, be it UTF-8 or, with a byte order mark, UTF-16. `-` is standard input.
pub fn read_text(path: &Path, max_bytes: u64) -> Result<String, FileError> {
    let read = || {
        let too_large = || io::Error::other(format!("it is larger than the limit of {} MiB", max_bytes >> 20));
        let (mut bytes, is_stdin) = (Vec::new(), path == Path::new("-"));
        if !is_stdin && path.metadata()?.len() > max_bytes {
            return Err(too_large());
        }
        let source: Box<dyn Read> = if is_stdin { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
        if source.take(max_bytes + 1).read_to_end(&mut bytes)? as u64 > max_bytes {
            return Err(too_large());
        }
        Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
    };
    read().map_err(|error| FileError::new(&path.display().to_string(), None, format!("cannot be read: {error}")))
}

/// What every format has.
#[derive(Deserialize)]
struct Envelope {
    format: Option<serde_json::Value>,
    results: Option<serde::de::IgnoredAny>,
}

/// A journal without the result that was being written when its run died.
fn mended(text: &str) -> Option<Report> {
    let (head, rest) = text.split_once(OPENING)?;
    let mut report: Report = serde_json::from_str(&format!("{head}{OPENING}{ENDING}")).ok()?;
    let lines = rest.lines().skip(1).map(|line| serde_json::from_str(line.trim_end().trim_end_matches(',')).ok());
    report.results = lines.map_while(|result| result).collect();
    (!report.complete && report.format == FORMAT).then_some(report)
}

impl Report {
    /// Reads a report of this or an earlier version.
    pub fn open(path: &Path) -> Result<Report, FileError> {
        Report::parse(&read_text(path, MAX_REPORT_BYTES)?, &path.display().to_string())
    }

    /// The same from text. `file` names it in errors.
    pub fn parse(text: &str, file: &str) -> Result<Report, FileError> {
        let broken = |error: serde_json::Error| {
            let what = if error.is_eof() { "it is empty or cut short" } else { "it is not a conform report" };
            FileError::new(file, Some(error.line().max(1)), format!("{what}: {error}"))
        };
        let other = |reason: &str| FileError { is_other_json: true, ..FileError::new(file, None, reason) };
        let mut report = match serde_json::from_str::<Envelope>(text) {
            Err(error) => mended(text).ok_or_else(|| broken(error))?,
            Ok(Envelope { format, results }) => match format.and_then(|format| format.as_u64()) {
                Some(newer) if newer > FORMAT.into() => {
                    let reason =
                        format!("it has format {newer}, which is newer than this conform's {FORMAT}; update conform");
                    return Err(FileError::new(file, None, reason));
                }
                None | Some(0) => return Err(other("it is not a conform report: it has no format number")),
                Some(_) if results.is_none() => return Err(other("it is not the report of a run: it has no results")),
                Some(_) => serde_json::from_str(text).map_err(broken)?,
            },
        };
        if let Some(stray) =
            report.results.iter().find(|one| report.targets.iter().all(|target| target.name != one.target))
        {
            return Err(FileError::new(file, None, format!("it has results of {}, and no such target", stray.target)));
        }
        report.group_strays();
        Ok(report)
    }
}
