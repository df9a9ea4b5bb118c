//! What is computed: tensor types, ops, case ids, input data and suites.
//!
//! A [`Case`] and a seed give a [`Problem`], the same bytes on every machine. This crate does no I/O and knows
//! neither who computes a problem nor what the right answer is.

mod case;
pub mod codebook;
mod data;
mod dtype;
mod error;
mod key;
mod layout;
mod op;
mod problem;
mod suite;
mod vector;
mod view;

pub use case::Case;
pub use dtype::{DType, Foreign};
pub use error::{CaseError, UnknownName};
pub use key::{Key, Value};
pub use layout::Layout;
pub use op::*;
pub use problem::{Cost, Input, Output, Problem};
pub use suite::Suite;
#[doc(hidden)]
pub use vector::{Width, vectorized};
