//! Writes a file so that a failure never damages an older one.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
};

use serde::Serialize;
use tempfile::NamedTempFile;

/// A place for JSON that was found writable before the work began.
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

/// Whether the path is a device or a pipe, which must be written in place.
fn is_special(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| !metadata.is_file())
}

fn write_to(writer: impl Write, value: &impl Serialize) -> io::Result<()> {
    let mut writer = BufWriter::new(writer);
    serde_json::to_writer_pretty(&mut writer, value)?;
    writeln!(writer)?;
    writer.flush()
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
        let path = if path.is_file() { fs::canonicalize(path)? } else { path.to_owned() };
        if !is_special(&path) {
            draft(&path)?;
        }
        Ok(Destination { path: Some(path) })
    }

    /// Whether the JSON goes to standard output, so that nothing else may.
    pub fn is_stdout(&self) -> bool {
        self.path.is_none()
    }

    /// Writes the whole file, or leaves what was there.
    pub fn write(&self, value: &impl Serialize) -> io::Result<()> {
        match &self.path {
            None => write_to(io::stdout().lock(), value),
            Some(path) if is_special(path) => write_to(File::create(path)?, value),
            Some(path) => {
                let mut file = draft(path)?;
                write_to(&mut file, value)?;
                file.persist(path).map(drop).map_err(|error| error.error)
            }
        }
    }
}
