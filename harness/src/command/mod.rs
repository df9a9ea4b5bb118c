//! The verbs and their arguments. Nothing else prints, or picks an exit code.

mod baseline;
mod cli;
mod completions;
mod conclusion;
mod devices;
mod diagnose;
mod diff;
mod exit;
mod hunt;
mod list;
mod output;
mod outputs;
mod progress;
mod report;
mod reproduce;
mod resume;
mod run;
mod selftest;
mod session;
mod site;
mod sweep;
mod trace;
mod triage;

use std::process::ExitCode;

use clap::Parser;
use cli::{Cli, Command};
use exit::{Error, Exit};
use outputs::Outputs;

use crate::{exec::worker, system};

fn dispatch() -> Result<Exit, Error> {
    match Cli::parse().command {
        Command::Devices(arguments) => devices::devices(&arguments),
        Command::List(arguments) => list::list(arguments),
        Command::Run(arguments) => run::run(*arguments),
        Command::Hunt(arguments) => hunt::hunt(&arguments),
        Command::Triage(arguments) => triage::triage(*arguments),
        Command::Trace(arguments) => trace::trace(&arguments),
        Command::Diagnose(arguments) => diagnose::diagnose(&arguments),
        Command::Report(arguments) => report::report(&arguments),
        Command::Baseline(arguments) => baseline::baseline(&arguments),
        Command::Diff(arguments) => diff::diff(&arguments),
        Command::Merge(arguments) => report::merge(&arguments),
        Command::Reproduce(arguments) => reproduce::reproduce(&arguments),
        Command::Sweep(arguments) => sweep::sweep(&arguments),
        Command::Selftest(arguments) => selftest::selftest(&arguments),
        Command::Completions { shell } => Ok(completions::completions(shell)),
        Command::Graphs { tokens, lib, model } => match conform_backends::llama::decode(&lib, &model, tokens) {
            Ok(()) => system::exit_now(),
            Err(error) => Err(Error::CannotTest(error.to_string())),
        },
        Command::Worker => match worker::serve(output::stderr) {
            Ok(()) => Ok(Exit::Clean),
            Err(error) => Err(Error::CannotTest(format!("the worker lost its pipes: {error}"))),
        },
    }
}

pub(crate) fn main() -> ExitCode {
    system::survive_size_limits();
    system::keep_freed_memory();
    // A bug of ours says nothing about the kernels, and `git bisect run` must not take it for a finding.
    let bug = |_| Err(Error::CannotTest("this is a bug in conform, not in the kernels; please report it".to_owned()));
    let exit = std::panic::catch_unwind(dispatch).unwrap_or_else(bug).unwrap_or_else(|error| {
        output::error(&error.to_string());
        error.exit()
    });
    ExitCode::from(exit as u8)
}
