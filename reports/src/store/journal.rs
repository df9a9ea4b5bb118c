//! A report that grows while its run goes on, and is valid JSON after each result.
//!
//! A result overwrites the closing brackets and brings new ones. Room for it is made first, out of spaces after the
//! end, so a full disk stops the journal and cannot tear it.

use std::{
    fs::{self, File},
    io::{self, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use super::{Destination, destination::replace, to_json};
use crate::{CaseResult, Report};

pub(super) const OPENING: &str = "\n  \"results\": [";
pub(super) const ENDING: &str = "\n  ]\n}\n";
/// A kernel that hangs a GPU can take the machine with it, so results do not stay in its cache for longer.
const SYNC_INTERVAL: Duration = Duration::from_secs(2);

/// The partial report of a run.
pub struct Journal {
    path: PathBuf,
    file: File,
    /// Where [`ENDING`] starts.
    end: u64,
    is_empty: bool,
    synced: Instant,
}

/// Where partial reports go while an older file has the report's own name.
fn sidings(path: &Path) -> impl Iterator<Item = PathBuf> {
    let numbered = (2..1000).map(|number| format!("partial-{number}.json"));
    ["partial.json".to_owned()].into_iter().chain(numbered).map(|ending| path.with_extension(ending))
}

impl Journal {
    /// The file that holds the latest run that was to write to `path`, if there was one.
    pub fn latest(path: &Path) -> Option<PathBuf> {
        let path = if path.is_file() { fs::canonicalize(path).ok()? } else { path.to_owned() };
        let written =
            |path: PathBuf| Some((path.metadata().ok().filter(|file| file.len() > 0)?.modified().ok()?, path));
        sidings(&path).chain([path.clone()]).filter_map(written).max().map(|(_, path)| path)
    }

    /// Writes the report as far as it goes. An older file stays as it is, unless it is the one being `resumed`.
    /// `None` if the destination is no file.
    pub fn start(destination: &Destination, report: &Report, resumed: Option<&Path>) -> io::Result<Option<Journal>> {
        let Some(own) = destination.file() else { return Ok(None) };
        let places = || [own.to_owned()].into_iter().chain(sidings(own));
        let is_free = |path: &PathBuf| !path.metadata().is_ok_and(|file| file.len() > 0);
        let path = resumed.and_then(|resumed| places().find(|path| path == resumed)).or_else(|| places().find(is_free));
        let path = path.ok_or_else(|| io::Error::other("too many partial reports lie beside it"))?;

        let json = to_json(&Report { complete: false, ..report.clone() });
        let body = json.trim_end().trim_end_matches('}').trim_end().trim_end_matches(']').trim_end();
        let file = replace(&path, &format!("{body}{ENDING}"))?;
        Ok(Some(Journal {
            path,
            file,
            end: body.len() as u64,
            is_empty: report.results.is_empty(),
            synced: Instant::now(),
        }))
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Adds a result. After an error the file is as valid as before.
    pub fn append(&mut self, result: &CaseResult) -> io::Result<()> {
        let line = format!("{}\n    {}", if self.is_empty { "" } else { "," }, serde_json::to_string(result)?);
        self.file.seek(SeekFrom::Start(self.end + ENDING.len() as u64))?;
        self.file.write_all(&vec![b' '; line.len()])?;
        self.file.seek(SeekFrom::Start(self.end))?;
        self.file.write_all(format!("{line}{ENDING}").as_bytes())?;
        (self.end, self.is_empty) = (self.end + line.len() as u64, false);
        if self.synced.elapsed() > SYNC_INTERVAL {
            self.file.sync_data()?;
            self.synced = Instant::now();
        }
        Ok(())
    }

    /// Writes the final report: in the destination if it is complete, and otherwise in the journal's place.
    pub fn finish(self, destination: &Destination, report: &Report) -> io::Result<()> {
        drop(self.file);
        if !report.complete {
            return replace(&self.path, &to_json(report)).map(drop);
        }
        destination.write(&to_json(report))?;
        if destination.file() == Some(&self.path) {
            return Ok(());
        }
        // A run that began at the same moment may have had the same place.
        fs::remove_file(&self.path).or_else(|error| if self.path.exists() { Err(error) } else { Ok(()) })
    }
}
