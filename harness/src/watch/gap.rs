//! Why a node is not judged.

use std::io;

use conform_ops::{
    CaseError,
    table::{Undescribed, Unknown},
};
use conform_reference::Unjudged;

#[derive(Debug, thiserror::Error)]
pub(super) enum Gap {
    /// The program is gone, which ends the watch.
    #[error(transparent)]
    Lost(#[from] io::Error),
    #[error("left out by --layers, --op or --tokens")]
    LeftOut,
    #[error("others of its kind were judged in its place")]
    NotSampled,
    #[error("-sm tensor divides it among devices; try -sm layer")]
    Divided,
    #[error("conform has no reference for this op")]
    NoOracle,
    #[error(transparent)]
    Extended(#[from] Unknown),
    #[error("conform does not know this form of the op")]
    Form,
    #[error("no case has such types or sizes")]
    NoCase,
    #[error("conform does not know the type {0}")]
    Type(String),
    #[error(transparent)]
    Unjudged(#[from] Unjudged),
    #[error("a tensor cannot be read back, and is in no model file")]
    Unreadable,
    #[error("the model's file cannot be read")]
    File,
    #[error("a tensor is empty, or larger than the limit of 1 GiB")]
    Size,
    #[error("a quantized tensor is transposed")]
    Transposed,
    #[error("a row is written twice with different values")]
    WrittenTwice,
    #[error("an input is not finite")]
    NotFinite,
    #[error("conform cannot write values of the type {0}")]
    NoEncoder(String),
    #[error("the node was wrong in an earlier graph")]
    WrongBefore,
    #[error("its state is unknown, or larger than the limit of 1 GiB")]
    State,
}

impl From<CaseError> for Gap {
    fn from(_: CaseError) -> Gap {
        Gap::NoCase
    }
}

impl From<Undescribed> for Gap {
    fn from(error: Undescribed) -> Gap {
        match error {
            Undescribed::Form => Gap::Form,
            Undescribed::Case(_) => Gap::NoCase,
        }
    }
}

/// Keeps the reason why something is not judged, and passes on the loss of the program.
pub(super) fn unless_lost<T>(result: Result<T, Gap>) -> io::Result<Result<T, Gap>> {
    match result {
        Err(Gap::Lost(error)) => Err(error),
        other => Ok(other),
    }
}
