//! What is computed: tensor types, ops, case ids, input data and suites.
//!
//! A [`Case`] and a seed give a [`Problem`], the same bytes on every machine. This crate does no I/O and knows
//! neither who computes a problem nor what the right answer is.

mod case;
pub mod codebook;
mod data;
mod dtype;
mod error;
#[doc(hidden)]
pub mod graph;
mod key;
mod keys;
mod layout;
mod op;
mod operand;
mod problem;
mod recording;
mod registry;
#[doc(hidden)]
pub mod slabs;
mod suite;
#[doc(hidden)]
pub mod table;
mod vector;
mod view;

pub use case::Case;
pub use dtype::{DType, Foreign};
pub use error::{CaseError, UnknownName};
pub use key::{Key, Value};
pub use layout::Layout;
pub use op::*;
pub use problem::{Cost, Input, Output, Problem};
pub use registry::Op;
pub use suite::Suite;
#[doc(hidden)]
pub use {
    key::Role,
    keys::{Keys, Setting},
    vector::{Width, vectorized},
    view::View,
};
