//! A numerical conformance harness for LLM kernels.
//!
//! Data flows one way: from a `source` of cases, or from the nodes that `watch` records, through `exec`, which runs and
//! judges them, to `explain`, which makes findings. `command` has the verbs, and alone prints or picks an exit code.
//! Backends run only in worker processes; inputs are made and answers are judged here, where no kernel can reach them.

mod command;
mod exec;
mod explain;
mod source;
mod system;
mod watch;

use std::process::ExitCode;

#[doc(hidden)]
pub use system::FAVOURS_SPEED;

/// Runs the command line of this process. Workers are started by running the same executable again, so this must
/// be what its `main` calls.
pub fn main() -> ExitCode {
    command::main()
}
