//! Writes a file so that a failure never damages an older one.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use tempfile::NamedTempFile;

/// A place for output that was found writable before the work began.
#[derive(Debug, Clone)]
pub struct Destination {
    /// `None` is standard output.
    path: Option<PathBuf>,
}

/// A file beside `path`, with the permissions that any new file would get.
fn draft(path: &Path) -> io::Result<NamedTempFile> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    tempfile::Builder::new().prefix(".conform").make_in(folder, |path| File::create_new(path))
}

/// Puts a whole file in the place of what was there.
pub(super) fn replace(path: &Path, text: &str) -> io::Result<File> {
    let mut file = draft(path)?;
    file.as_file_mut().write_all(text.as_bytes())?;
    // Some file systems tell of a full disk only now.
    file.as_file().sync_data()?;
    file.persist(path).map_err(|error| error.error)
}

/// Whether the path is a device or a pipe, which must be written in place.
fn is_special(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| !metadata.is_file())
}

impl Destination {
    /// Checks that `path` can be written, and changes nothing. `-` is standard output.
    pub fn new(path: &Path) -> io::Result<Destination> {
        if path == Path::new("-") {
            return Ok(Destination { path: None });
        }
        if path.is_dir() {
            return Err(io::ErrorKind::IsADirectory.into());
        }
        // Replace what a link points to, and not the link.
        let path = if path.is_file() { fs::canonicalize(path)? } else { std::path::absolute(path)? };
        if !is_special(&path) {
            draft(&path)?;
        }
        Ok(Destination { path: Some(path) })
    }

    /// Whether it is standard output, so that nothing else may go there.
    pub fn is_stdout(&self) -> bool {
        self.path.is_none()
    }

    /// The path, if it is that of an ordinary file.
    pub fn file(&self) -> Option<&Path> {
        self.path.as_deref().filter(|path| !is_special(path))
    }

    /// Writes the whole text, or leaves what was there. A reader that has gone away is no error.
    pub fn write(&self, text: &str) -> io::Result<()> {
        let written = match &self.path {
            None => io::stdout().lock().write_all(text.as_bytes()),
            Some(path) if is_special(path) => File::create(path)?.write_all(text.as_bytes()),
            Some(path) => replace(path, text).map(drop),
        };
        written.or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
    }
}
