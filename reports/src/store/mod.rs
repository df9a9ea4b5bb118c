//! Reports on disk.

mod destination;
mod journal;
mod json;
mod open;

pub use destination::Destination;
pub use journal::Journal;
pub use json::to_json;
pub use open::{FileError, read_text};
