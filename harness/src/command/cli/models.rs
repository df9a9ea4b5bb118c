//! The arguments of the verbs that start from a model.

use std::{ffi::OsString, ops::RangeInclusive, path::PathBuf, time::Duration};

use clap::{Args, ValueEnum};

use conform_ops::Case;

use super::{
    FailOn, Judging, Renderings,
    values::{positive_seconds, span},
};

#[derive(Debug, Args)]
pub(crate) struct TriageArguments {
    /// A GGUF file, or a model's name such as qwen3.6-27b or Qwen3.6-27B-Q4_K_M; may be repeated
    #[arg(long = "model", value_name = "FILE|NAME")]
    pub models: Vec<String>,
    /// Take the model and the flags from this pasted issue or log, or with - from standard input
    #[arg(long, value_name = "FILE")]
    pub from: Option<PathBuf>,
    /// Run this case before all others; may be repeated
    #[arg(long = "case", value_name = "CASE")]
    pub cases: Vec<Case>,
    /// Only list the cases, and the command that runs them; needs no device
    #[arg(long)]
    pub plan: bool,
    /// How long it may take
    #[arg(long, value_name = "SECONDS", default_value = "300", value_parser = positive_seconds)]
    pub budget: Duration,
    /// llama.cpp's own flags; those that choose no kernel are passed over
    #[arg(last = true, value_name = "LLAMA_FLAGS")]
    pub flags: Vec<String>,
    #[command(flatten)]
    pub judging: Judging,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Watch {
    /// Stop after every node, which switches fusion off
    Nodes,
    /// Compute each graph first with stops only at the ends of its layers, and compare those
    Layers,
    /// Compute each graph first with no stop, and compare its outputs
    Outputs,
}

#[derive(Debug, Args)]
pub(crate) struct TraceArguments {
    /// The program with its arguments
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
    /// Where the program is stopped
    #[arg(long, value_enum, default_value_t = Watch::Nodes, ignore_case = true)]
    pub watch: Watch,
    /// Judge only these layers, such as 0..3,11
    #[arg(long, alias = "layer", value_name = "LIST", value_delimiter = ',', value_parser = span)]
    pub layers: Vec<RangeInclusive<u64>>,
    /// Judge only this op, by our name or ggml's; may be repeated
    #[arg(long = "op", value_name = "OP", value_delimiter = ',')]
    pub ops: Vec<String>,
    /// Watch only the graphs that hold these tokens, counted from 0 over the whole run, such as 0..600
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = span)]
    pub tokens: Vec<RangeInclusive<u64>>,
    /// Where wrong nodes are saved
    #[arg(long, value_name = "DIR", default_value = "conform-bundles")]
    pub bundles: PathBuf,
    /// Which findings give exit code 1 [default: hazard]
    #[arg(long, value_enum, ignore_case = true)]
    pub fail_on: Option<FailOn>,
    #[command(flatten)]
    pub renderings: Renderings,
}

#[derive(Debug, Args)]
pub(crate) struct DiagnoseArguments {
    /// The program with its arguments, as you run it
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
    /// How long it may take after the first run
    #[arg(long, value_name = "SECONDS", default_value = "300", value_parser = positive_seconds)]
    pub budget: Duration,
    /// The folder for the details
    #[arg(long, value_name = "DIR", default_value = "conform-diagnosis")]
    pub out: PathBuf,
    #[command(flatten)]
    pub renderings: Renderings,
}
