//! The arguments of the verbs that read reports, and those that say where a report goes.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use conform_reports::Report;

use super::values::pair;

#[derive(Debug, Args)]
#[command(next_help_heading = "Reports")]
pub(crate) struct Renderings {
    /// Write the report as JSON; here and below, - is standard output
    #[arg(long, value_name = "FILE")]
    pub json: Option<PathBuf>,
    /// Write it as JUnit XML
    #[arg(long, value_name = "FILE")]
    pub junit: Option<PathBuf>,
    /// Write it as Markdown that fits a GitHub comment
    #[arg(long, value_name = "FILE")]
    pub markdown: Option<PathBuf>,
    /// Write it as one HTML page
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum FailOn {
    /// Every finding
    Hazard,
    /// Every finding but hazards
    Fail,
    /// Every finding but those that llama.cpp is known to have
    New,
}

impl FailOn {
    /// As a report records it. The default is not recorded.
    pub fn recorded(self) -> Option<String> {
        let word = self.to_possible_value().filter(|_| self != FailOn::Hazard)?;
        Some(word.get_name().to_owned())
    }

    pub fn of(report: &Report) -> Option<FailOn> {
        FailOn::from_str(report.fail_on.as_deref()?, true).ok()
    }
}

#[derive(Debug, Default, Args)]
#[command(next_help_heading = "Gate")]
pub(crate) struct Gate {
    /// Pass what this file expects, and fail whatever differs from it
    #[arg(long, value_name = "FILE")]
    pub baseline: Option<PathBuf>,
    /// Let a finding of the baseline pass, as `git bisect run` needs
    #[arg(long, requires = "baseline")]
    pub allow_fixed: bool,
}

/// How a stored report is shown again.
#[derive(Debug, Args)]
pub(crate) struct Retelling {
    /// Count the results that are not wrong instead of listing them, for publishing
    #[arg(long)]
    pub compact: bool,
    /// Exit 1 on these findings; without this or --baseline, findings give exit code 0
    #[arg(long, value_enum, ignore_case = true)]
    pub fail_on: Option<FailOn>,
    #[command(flatten)]
    pub gate: Gate,
    #[command(flatten)]
    pub renderings: Renderings,
}

#[derive(Debug, Args)]
pub(crate) struct ReportArguments {
    /// A JSON report; or several, or a folder of them, for which --html names a folder to make a site in
    #[arg(value_name = "REPORT", required = true)]
    pub reports: Vec<PathBuf>,
    #[command(flatten)]
    pub retelling: Retelling,
}

#[derive(Debug, Args)]
pub(crate) struct MergeArguments {
    /// The JSON report of each shard
    #[arg(value_name = "FILE", required = true)]
    pub shards: Vec<PathBuf>,
    #[command(flatten)]
    pub retelling: Retelling,
}

#[derive(Debug, Args)]
pub(crate) struct BaselineArguments {
    /// JSON reports of the runs that the baseline is to pass
    #[arg(value_name = "REPORT", required = true)]
    pub reports: Vec<PathBuf>,
    /// Where to write it; an older file is kept beside it [default: standard output]
    #[arg(long, value_name = "FILE")]
    pub out: Option<PathBuf>,
    /// Expect the cases that were skipped for want of memory or time to be skipped again
    #[arg(long)]
    pub accept_skips: bool,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
pub(crate) enum Regression {
    /// Cases that broke or are no longer tested, and those that lost precision
    Precision,
    /// Cases that broke or are no longer tested
    Hazard,
    /// The same, less new hazards
    Fail,
    /// The same as hazard, less what llama.cpp is known to get wrong
    New,
}

#[derive(Debug, Args)]
pub(crate) struct DiffArguments {
    /// The JSON report from before, or of the better machine
    pub a: PathBuf,
    /// The one to hold against it
    pub b: PathBuf,
    /// Compare these targets; may be repeated [default: those of one name, and a lone GPU with the other]
    #[arg(long = "pair", value_name = "TARGET=TARGET", value_parser = pair)]
    pub pairs: Vec<(String, String)>,
    /// What gives exit code 1
    #[arg(long, value_enum, default_value_t = Regression::Hazard, ignore_case = true)]
    pub fail_on: Regression,
    /// Also write JSON to this file, or with - to standard output
    #[arg(long, value_name = "FILE")]
    pub json: Option<PathBuf>,
}
