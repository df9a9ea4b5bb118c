//! Exit codes, and the errors that lead to them.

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
