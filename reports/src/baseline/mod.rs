//! Baselines: what a machine is expected to get wrong or decline. Whatever one does not list must pass.
//!
//! An entry is tied to a device, a driver, a verdict and a cause, so that it cannot mask another fault.

mod absent;
mod check;
mod learn;
mod parse;
mod pattern;
mod write;

use std::path::Path;

pub use check::Leniency;
use pattern::{CasePattern, Glob};

use crate::{FileError, Finding, Target, Verdict, facts::qualified, id::Id, read_text};

/// The number of the baseline format that this version writes.
const FORMAT: i64 = 1;
const MAX_BYTES: u64 = 16 << 20;

/// The results that are expected not to pass.
#[derive(Debug)]
pub struct Baseline {
    /// The file's name, without its folder.
    name: String,
    /// The seed that it was made with. Under another, cases near their limits may pass.
    seed: Option<u64>,
    /// The revision of the suites that it was made with.
    revision: u32,
    /// The targets that every run which it was made from had. One that passes everything has no entry.
    targets: Vec<Glob>,
    entries: Vec<Entry>,
}

#[derive(Debug)]
pub(crate) struct Entry {
    line: usize,
    target: Glob,
    device: Glob,
    driver: Glob,
    /// A build feature that keeps the entry from applying.
    unless_feature: Option<Glob>,
    cases: Vec<CasePattern>,
    pub verdict: Verdict,
    /// Present exactly if the verdict has one that repeats.
    cause: Option<String>,
    /// Whether only some of the cases have the verdict, and the others pass.
    is_partial: bool,
    /// How the entry was confirmed, as the start of its note.
    confirmed: Option<&'static str>,
    note: String,
    link: String,
}

impl Entry {
    /// A target without a description could not be asked how it was built, so it may have any feature.
    fn is_ruled_out_by_feature(&self, target: &Target) -> bool {
        let mut features = target.build_features.iter().filter(|(_, value)| *value != "0");
        let has = |feature: &Glob| target.description.is_empty() || features.any(|(name, _)| feature.matches(name));
        self.unless_feature.as_ref().is_some_and(has)
    }

    /// Whether it holds whatever a build's version and features are.
    pub fn is_for_every_build(&self) -> bool {
        self.driver.is_open() && self.unless_feature.is_none()
    }

    pub fn applies_to(&self, target: &Target) -> bool {
        let mut drivers = [Some(&target.driver), target.system_driver.as_ref()].into_iter().flatten();
        self.target.matches(&target.name)
            && self.device.matches(&target.description)
            && drivers.any(|driver| self.driver.matches(driver))
            && !self.is_ruled_out_by_feature(target)
    }

    pub fn covers(&self, id: &Id) -> bool {
        self.cases.iter().any(|pattern| pattern.matches(id))
    }

    pub fn expects(&self, verdict: Verdict, cause: Option<&str>) -> bool {
        self.verdict == verdict
            && self.cause.as_ref().is_none_or(|own| own.eq_ignore_ascii_case(cause.unwrap_or_default()))
    }

    fn expectation(&self) -> String {
        qualified(self.verdict, self.cause.as_deref())
    }

    /// How it was confirmed, the note and the link.
    pub fn remark(&self) -> String {
        format!("{} {} {}", self.confirmed.unwrap_or_default(), self.note, self.link).trim().to_owned()
    }
}

impl Baseline {
    /// Reads a baseline. An error names the file and the line.
    pub fn open(path: &Path) -> Result<Baseline, FileError> {
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Baseline { name, ..Baseline::parse(&read_text(path, MAX_BYTES)?, &path.display().to_string())? })
    }

    /// Whether it expects a case to be wrong only after others.
    #[doc(hidden)]
    pub fn has_history(&self) -> bool {
        self.entries.iter().any(|entry| entry.cause.as_deref() == Some(crate::CaseResult::HISTORY))
    }

    pub(crate) fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter()
    }

    /// The entry of a finding's first case, if all its cases have one.
    fn entry_for(&self, target: &Target, finding: &Finding) -> Option<&Entry> {
        let (verdict, cause) = (finding.smallest.verdict, finding.smallest.cause.as_deref());
        let own: Vec<_> =
            self.entries.iter().filter(|entry| entry.expects(verdict, cause) && entry.applies_to(target)).collect();
        let entries =
            finding.cases.iter().map(|case| Id::new(case)).map(|id| own.iter().find(|entry| entry.covers(&id)));
        entries.collect::<Option<Vec<_>>>()?.first().map(|entry| **entry)
    }
}
