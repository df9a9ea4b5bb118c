//! What is said: the versioned report format, baselines, comparisons and renderers.
//!
//! Ops, cases, classes and causes are strings here, so that a report from a version that knows more of them still opens.

mod baseline;
mod causes;
mod census;
mod compact;
mod diagnosis;
pub mod diff;
mod facts;
mod format;
mod harm;
pub mod html;
mod hunt;
mod id;
pub mod junit;
mod left_out;
pub mod markdown;
mod merge;
mod number;
mod outcome;
mod precision;
mod revision;
mod store;
pub mod terminal;
mod text;
mod upstream;

pub use baseline::{Baseline, Leniency};
pub use format::{
    Answer, Boundary, CaseResult, Change, Control, Coverage, Deviation, Diagnosis, Element, ErrorMap, FORMAT, Finding,
    Hunt, Library, Machine, Measurement, Node, Omitted, Pass, Pattern, Plan, Precision, Profile, Report, Shard, Target,
    Threshold, Trace, Unjudged, Verdict, Workaround,
};
pub use merge::merge;
pub use outcome::Outcome;
pub use store::{Destination, FileError, Journal, read_text, to_json};
