//! Where a verb's text and files go.

use std::{
    io,
    path::{Path, PathBuf},
};

use conform_reports::{Destination, Journal, Report, html, junit, markdown, to_json};

use crate::command::{cli::Renderings, exit::Error, output};

type Renderer = fn(&Report) -> String;

/// A file that was found writable, with its name as it was given.
pub(super) struct File(PathBuf, Destination);

impl File {
    /// Fails now, and not after an hour's run, if it cannot be written.
    pub fn new(path: &Path) -> Result<File, Error> {
        let refuse = |error: io::Error| Error::Usage(format!("cannot write {}: {}", path.display(), error.kind()));
        Ok(File(path.to_owned(), Destination::new(path).map_err(refuse)?))
    }

    pub fn is_stdout(&self) -> bool {
        self.1.is_stdout()
    }

    /// Whether writing it would destroy that file.
    pub fn is(&self, other: &Path) -> bool {
        self.1.file().is_some_and(|own| other.canonicalize().is_ok_and(|other| other == own))
    }

    fn failure(&self, error: io::Error) -> Error {
        Error::CannotTest(format!("cannot write {}: {error}", self.0.display()))
    }

    pub fn write(&self, text: &str) -> Result<(), Error> {
        self.1.write(text).map_err(|error| self.failure(error))
    }
}

#[derive(Default)]
pub(super) struct Outputs {
    json: Option<File>,
    renderings: Vec<(File, Renderer)>,
}

impl Outputs {
    pub fn json(path: Option<&Path>) -> Result<Outputs, Error> {
        Ok(Outputs { json: path.map(File::new).transpose()?, ..Outputs::default() })
    }

    /// `inputs` are files that no rendering may take the place of.
    pub fn new(wanted: &Renderings, inputs: &[&Path]) -> Result<Outputs, Error> {
        let mut outputs = Outputs::json(wanted.json.as_deref())?;
        let renderers: [Renderer; 3] = [junit::report, markdown::report, html::report];
        for (path, render) in [&wanted.junit, &wanted.markdown, &wanted.html].into_iter().zip(renderers) {
            let Some(file) = path.as_deref().map(File::new).transpose()? else { continue };
            let is_same = |other: &File| match file.1.file() {
                None => file.is_stdout() && other.is_stdout(),
                own => own == other.1.file(),
            };
            if outputs.files().any(is_same) || inputs.iter().any(|input| file.is(input)) {
                return Err(Error::Usage(format!("{} is named twice, and can hold only one thing", file.0.display())));
            }
            outputs.renderings.push((file, render));
        }
        Ok(outputs)
    }

    fn files(&self) -> impl Iterator<Item = &File> {
        self.json.iter().chain(self.renderings.iter().map(|(file, _)| file))
    }

    pub fn has_files(&self) -> bool {
        self.files().next().is_some()
    }

    pub fn has_stdout(&self) -> bool {
        self.files().any(File::is_stdout)
    }

    pub fn print(&self, text: &str) {
        if self.has_stdout() { output::stderr(text) } else { output::stdout(text) }
    }

    /// Writes the JSON of something other than a report.
    pub fn save(&self, value: &impl serde::Serialize) -> Result<(), Error> {
        self.json.iter().try_for_each(|file| file.write(&to_json(value)))
    }

    pub fn journal(&self, report: &Report, resumed: Option<&Path>) -> Result<Option<Journal>, Error> {
        let Some(file) = &self.json else { return Ok(None) };
        Journal::start(&file.1, report, resumed).map_err(|error| file.failure(error))
    }

    /// Writes every file that can be written, and fails if one cannot.
    pub fn publish(&self, report: &Report, journal: Option<Journal>) -> Result<(), Error> {
        let json = match self.json.as_ref().zip(journal) {
            Some((file, journal)) => {
                let partial = format!("the results so far are in {}, for --resume", journal.path().display());
                journal
                    .finish(&file.1, report)
                    .map_err(|error| Error::CannotTest(format!("{}\n{partial}", file.failure(error))))
            }
            None => self.save(report),
        };
        let written: Vec<_> = self.renderings.iter().map(|(file, render)| file.write(&render(report))).collect();
        [json].into_iter().chain(written).collect()
    }
}
