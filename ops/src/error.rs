//! Errors in what a user typed.

use std::fmt;

/// A name that is not one of the accepted ones.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub struct UnknownName {
    what: String,
    given: String,
    known: Vec<String>,
}

impl UnknownName {
    /// `what` is a noun such as "op"; `known` lists every name that would have been accepted.
    pub fn new(what: impl Into<String>, given: &str, known: impl IntoIterator<Item = impl ToString>) -> Self {
        let known = known.into_iter().map(|name| name.to_string()).collect();
        Self { what: what.into(), given: given.chars().take(64).collect(), known }
    }

    /// The kind of thing that was to be named.
    pub fn what(&self) -> &str {
        &self.what
    }

    /// The accepted name closest to the given one, unless none is plausibly meant.
    pub fn nearest(&self) -> Option<&str> {
        let given = self.given.to_lowercase();
        let likeness = |name: &str| {
            let name = name.to_lowercase();
            // Edit distance catches slips of the finger; Jaro-Winkler catches abbreviations and added suffixes.
            strsim::normalized_damerau_levenshtein(&given, &name) + strsim::jaro_winkler(&given, &name)
        };
        let scored = self.known.iter().rev().map(|name| (likeness(name), name.as_str()));
        scored.max_by(|a, b| a.0.total_cmp(&b.0)).filter(|(score, _)| *score >= 0.9).map(|(_, name)| name)
    }
}

impl fmt::Display for UnknownName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "unknown {} `{}`", self.what, self.given.escape_debug())?;
        if let Some(nearest) = self.nearest() {
            write!(f, "; did you mean `{nearest}`?")?;
        }
        write!(f, " (known: {})", self.known.join(", "))
    }
}

/// Why a text is not a case.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CaseError {
    /// An op, key, type or choice that does not exist.
    #[error(transparent)]
    Unknown(#[from] UnknownName),
    /// Not of the form `op/key=value,...`, or a value outside its key's range.
    #[error("{0}")]
    Malformed(String),
    /// Each value is fine, but together they break a rule of the op.
    #[error("impossible shape: {0}")]
    Impossible(String),
}

/// Fails with a rule of an op unless it holds.
pub(crate) fn require<S: Into<String>>(holds: bool, rule: impl FnOnce() -> S) -> Result<(), CaseError> {
    if holds { Ok(()) } else { Err(CaseError::Impossible(rule().into())) }
}
