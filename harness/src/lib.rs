//! A numerical conformance harness for LLM kernels: the command line, planning and workers.
//!
//! Data flows one way: case, inputs, a backend's answer and the reference's, verdict, finding, report. Backends run
//! only in worker processes; inputs are made and answers are judged here, where no kernel can reach them.

mod axis;
mod bundle;
mod cli;
mod command;
mod contract;
mod counterpart;
mod exit;
mod explain;
mod gguf;
mod import;
mod machine;
mod output;
mod plan;
mod privacy;
mod probe;
mod run;
mod selftest;
mod sweep;
mod system;
mod targets;
#[cfg(target_os = "linux")]
mod trace;
mod triage;
mod worker;

use std::process::ExitCode;

use clap::Parser;
use cli::{Cli, Command};
use exit::Error;

/// Runs the command line of this process. Workers are started by running the same executable again, so this must
/// be what its `main` calls.
pub fn main() -> ExitCode {
    system::survive_size_limits();
    system::keep_freed_memory();
    let run = || match Cli::parse().command {
        Command::Devices(arguments) => command::devices(&arguments),
        Command::List(arguments) => command::list(&arguments),
        Command::Run(arguments) => command::run(*arguments),
        Command::Triage(arguments) => command::triage(*arguments),
        Command::Trace(arguments) => command::trace(&arguments),
        Command::Report(arguments) => command::report(&arguments),
        Command::Baseline(arguments) => command::baseline(&arguments),
        Command::Diff(arguments) => command::diff(&arguments),
        Command::Merge(arguments) => command::merge(&arguments),
        Command::Sweep(arguments) => command::sweep(&arguments),
        Command::Selftest(arguments) => command::selftest(&arguments),
        Command::Completions { shell } => Ok(command::completions(shell)),
        Command::Worker => worker::serve(),
    };
    // A bug of ours says nothing about the kernels, and `git bisect run` must not take it for a finding.
    let bug = |_| Err(Error::CannotTest("this is a bug in conform, not in the kernels; please report it".to_owned()));
    let exit = std::panic::catch_unwind(run).unwrap_or_else(bug).unwrap_or_else(|error| {
        output::error(&error.to_string());
        error.exit()
    });
    ExitCode::from(exit as u8)
}
