//! Exit codes, and the errors that lead to them.

use crate::{
    exec::targets::NoTarget,
    source::{import::NothingImported, plan::Mistake},
};

/// How the process ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Exit {
    Clean = 0,
    Findings = 1,
    /// The code that clap uses too.
    Usage = 2,
    /// Makes `git bisect run` skip the commit.
    CannotTest = 125,
}

/// An expected way for a command to stop early.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    CannotTest(String),
}

impl Error {
    pub fn exit(&self) -> Exit {
        match self {
            Error::Usage(_) => Exit::Usage,
            Error::CannotTest(_) => Exit::CannotTest,
        }
    }
}

impl From<conform_reports::FileError> for Error {
    fn from(error: conform_reports::FileError) -> Error {
        Error::Usage(error.to_string())
    }
}

impl From<Mistake> for Error {
    fn from(mistake: Mistake) -> Error {
        Error::Usage(mistake.to_string())
    }
}

impl From<NoTarget> for Error {
    fn from(error: NoTarget) -> Error {
        match error {
            NoTarget::NoLibrary | NoTarget::NoLibraryForServers => Error::Usage(error.to_string()),
            _ => Error::CannotTest(error.to_string()),
        }
    }
}

impl From<NothingImported> for Error {
    fn from(error: NothingImported) -> Error {
        match error {
            NothingImported::AllLeftOut(_) => Error::CannotTest(error.to_string()),
            _ => Error::Usage(error.to_string()),
        }
    }
}
