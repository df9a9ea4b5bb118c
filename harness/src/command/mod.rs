//! The verbs.

mod devices;
mod list;
mod run;
mod selftest;
mod session;
mod sweep;

use std::path::{Path, PathBuf};

use conform_reports::Destination;
pub(crate) use devices::devices;
pub(crate) use list::list;
pub(crate) use run::run;
pub(crate) use selftest::selftest;
pub(crate) use sweep::sweep;

use crate::{exit::Error, output};

/// Where a verb's text and its JSON go.
struct Outputs {
    json: Option<(PathBuf, Destination)>,
}

impl Outputs {
    /// Fails now, and not after an hour's run, if the JSON cannot be written.
    fn new(json: Option<&Path>) -> Result<Outputs, Error> {
        let check = |path: &Path| match Destination::new(path) {
            Ok(destination) => Ok((path.to_owned(), destination)),
            Err(error) => Err(Error::Usage(format!("cannot write {}: {}", path.display(), error.kind()))),
        };
        Ok(Outputs { json: json.map(check).transpose()? })
    }

    fn print(&self, text: &str) {
        match &self.json {
            Some((_, destination)) if destination.is_stdout() => output::stderr(text),
            _ => output::stdout(text),
        }
    }

    fn save(&self, value: &impl serde::Serialize) -> Result<(), Error> {
        let Some((path, destination)) = &self.json else { return Ok(()) };
        destination.write(value).map_err(|error| Error::CannotTest(format!("cannot write {}: {error}", path.display())))
    }
}
