//! What is said: the versioned report format and its renderers.
//!
//! This crate depends on no other part of conform. Ops, classes and causes are strings here, so that a report from a
//! version that knows more of them still opens.

mod destination;
mod format;
mod number;
pub mod terminal;

pub use destination::Destination;
pub use format::{
    Boundary, CaseResult, Control, Element, FORMAT, Finding, Measurement, Pattern, Precision, Report, Target, Verdict,
};
