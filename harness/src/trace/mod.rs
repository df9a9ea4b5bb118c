//! Judges a real run of llama.cpp, node by node.
//!
//! The program is stopped before each node for its inputs, and after it for its output. Those become a recorded case,
//! which the suites' reference judges. Each node starts from the backend's own inputs, so errors do not compound.

mod capture;
mod fusion;
mod graph;
mod judge;
mod ledger;
mod link;
mod program;
mod signature;
mod watch;
mod weights;
#[path = "../../tap/wire.rs"]
mod wire;

pub(crate) use graph::op_name;
pub(crate) use ledger::Ledger;
pub(crate) use program::{Ending, run};
