//! The command line.

use std::{path::PathBuf, time::Duration};

use clap::{Args, Parser, Subcommand, ValueEnum};
use conform_ops::{Op, Suite};

use crate::{plan::Shard, targets::Selector};

const EXIT_CODES: &str = "Exit codes: 0 clean, 1 findings, 2 bad usage or input, 125 could not test.";

const RUN_EXAMPLES: &str = "\
Examples:
  conform run
  conform run --backend vulkan --op gdn
  conform run --backend ggml --lib llama.cpp/build --op mul_mat --json report.json
  conform run mul_mat/type=q4_K,m=64,n=9,k=2048,data=outliers --backend ggml:CUDA0 --lib llama.cpp/build";

/// Checks that LLM kernels compute the right numbers, against an f64 reference
#[derive(Debug, Parser)]
#[command(name = "conform", version, after_help = EXIT_CODES)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// List the targets that can be tested here
    Devices(DevicesArguments),
    /// List the ids of a suite's cases, or the keys that ids can have
    List(ListArguments),
    /// Run cases on targets and judge the answers
    #[command(after_help = format!("{RUN_EXAMPLES}\n\n{EXIT_CODES}"))]
    Run(RunArguments),
    /// Serve one target over standard input and output
    #[command(hide = true)]
    Worker,
}

#[derive(Debug, Args)]
pub(crate) struct Common {
    /// A llama.cpp build: its build folder, install prefix or library folder, or libggml itself
    #[arg(long, value_name = "DIR")]
    pub lib: Option<PathBuf>,
    /// Also write JSON to this file, or with - to standard output
    #[arg(long, value_name = "FILE")]
    pub json: Option<PathBuf>,
}

#[derive(Debug, Args)]
pub(crate) struct DevicesArguments {
    #[command(flatten)]
    pub common: Common,
}

#[derive(Debug, Args)]
pub(crate) struct Filters {
    /// Only this op; may be repeated
    #[arg(long = "op", value_name = "OP", value_delimiter = ',')]
    pub ops: Vec<Op>,
    /// Only cases of this type; may be repeated
    #[arg(long = "type", value_name = "TYPE", value_delimiter = ',')]
    pub types: Vec<String>,
    /// smoke or standard [default: standard, unless cases are named]
    #[arg(long)]
    pub suite: Option<Suite>,
    /// Only part I of N, counted from 1
    #[arg(long, value_name = "I/N")]
    pub shard: Option<Shard>,
}

#[derive(Debug, Args)]
pub(crate) struct ListArguments {
    #[command(flatten)]
    pub filters: Filters,
    /// Describe each op's keys instead
    #[arg(long)]
    pub keys: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum FailOn {
    /// Every finding
    Hazard,
    /// Every finding but hazards
    Fail,
}

#[derive(Debug, Args)]
pub(crate) struct RunArguments {
    /// Case ids, such as mul_mat/type=q4_K,m=64,n=9,k=2048,data=outliers
    #[arg(value_name = "CASE")]
    pub cases: Vec<String>,
    /// cpu, vulkan, opencl (or sycl), cuda or ggml, or one target such as ggml:Vulkan0; may be repeated [default:
    /// every target found]
    #[arg(long = "backend", value_name = "BACKEND", value_delimiter = ',')]
    pub backends: Vec<Selector>,
    /// Also run the arithmetic variants of our kernels: f16 accumulators, and cuBLAS
    #[arg(long)]
    pub all_variants: bool,
    #[command(flatten)]
    pub filters: Filters,
    #[command(flatten)]
    pub common: Common,
    /// With a case's id, this fixes its inputs
    #[arg(long, default_value_t = 0)]
    pub seed: u64,
    /// Which findings give exit code 1
    #[arg(long, value_enum, default_value_t = FailOn::Hazard, ignore_case = true)]
    pub fail_on: FailOn,
    /// How long one case may take [default: 60, and more for large cases and while a driver compiles]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub timeout: Option<Duration>,
}

fn seconds(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().filter(|seconds: &f64| *seconds > 0.0 && *seconds <= 1e6);
    seconds.map(Duration::from_secs_f64).ok_or_else(|| "expected a number of seconds above 0, up to 1000000".to_owned())
}
