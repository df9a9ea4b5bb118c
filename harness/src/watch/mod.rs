//! Records and judges a real run of llama.cpp, node by node.
//!
//! The program is stopped before each node for its inputs, and after it for its output. Those become a recorded case,
//! which the suites' reference judges. Each node starts from the backend's own inputs, so errors do not compound. The first
//! wrong node of each kind is saved as a bundle, and from there on it is a case like any other.
//!
//! A diagnosis makes several [`pass`]es over one command. [`step`] is the one that judges, and [`groups`] has those that
//! cut the graph in other places.

mod capture;
#[path = "../../tap/digest.rs"]
mod digest;
mod fusion;
mod gap;
mod graph;
pub(crate) mod groups;
mod host;
mod judge;
mod ledger;
mod link;
mod original;
pub(crate) mod pass;
mod program;
pub(crate) mod step;
mod survey;
mod watcher;
mod weights;
#[path = "../../tap/wire.rs"]
mod wire;

use std::ops::RangeInclusive;

pub(crate) use graph::{Site, op_name};
pub(crate) use host::Unwatchable;
pub(crate) use ledger::{Ledger, Notice};
pub(crate) use program::{Ending, run};
pub(crate) use survey::survey;

/// Where a graph is also computed with fewer stops, to be compared.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unwatched {
    /// With stops only at the ends of its layers.
    Layers,
    /// With none.
    Whole,
}

/// What is watched. An empty list leaves nothing out.
pub(crate) struct Scope<'a> {
    pub layers: &'a [RangeInclusive<u64>],
    pub ops: &'a [String],
    pub tokens: &'a [RangeInclusive<u64>],
    pub unwatched: Option<Unwatched>,
}
