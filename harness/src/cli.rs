//! The command line.

use std::{ops::RangeInclusive, path::PathBuf, str::FromStr, time::Duration};

use clap::{Args, Parser, Subcommand, ValueEnum};
use conform_ops::{Op, Suite};
use conform_reference::Class;

use crate::{plan::Shard, targets::Selector};

const EXIT_CODES: &str = "Exit codes: 0 clean, 1 findings, 2 bad usage or input, 125 could not test.";

const RUN_EXAMPLES: &str = "\
Examples:
  conform run
  conform run --backend vulkan --op gdn
  conform run --backend ggml --lib llama.cpp/build --op mul_mat --json report.json
  conform run mul_mat/type=q4_K,m=64,n=9,k=2048,data=outliers --backend ggml:CUDA0 --lib llama.cpp/build";

const SWEEP_EXAMPLES: &str = "\
Examples:
  conform sweep mul_mat/type=f16,k=1024 --over n=1..16384 --backend ggml:Vulkan0 --lib llama.cpp/build
  conform sweep mul_mat/type=q4_1,data=positive --over mag=-20..20 --backend ggml:CPU --lib llama.cpp/build
  conform sweep mul_mat/type=q5_K --over n=4096..16384 --then mul_mat/type=q5_K,n=1 --backend ggml:SYCL0 --lib build";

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
    /// Find each value of a key at which the verdict or the precision changes
    #[command(after_help = format!("{SWEEP_EXAMPLES}\n\n{EXIT_CODES}"))]
    Sweep(SweepArguments),
    /// Check that the standard suite catches planted faults, and accuses no correct kernel
    Selftest(SelftestArguments),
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
    /// smoke, standard or large [default: standard, unless cases are named]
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

/// Where cases run and how they are judged.
#[derive(Debug, Args)]
pub(crate) struct Judging {
    /// cpu, vulkan, opencl (or sycl), cuda or ggml, or one target such as ggml:Vulkan0; may be repeated [default:
    /// every target found]
    #[arg(long = "backend", value_name = "BACKEND", value_delimiter = ',')]
    pub backends: Vec<Selector>,
    /// Also run the arithmetic variants of our kernels: f16 accumulators, and cuBLAS
    #[arg(long)]
    pub all_variants: bool,
    #[command(flatten)]
    pub common: Common,
    /// With a case's id, this fixes its inputs
    #[arg(long, default_value_t = 0)]
    pub seed: u64,
    /// Fail what needs a looser class than this: f32, f16-operands, bf16-operands, q8-activations or f16-accumulator
    #[arg(long, value_name = "CLASS")]
    pub require: Option<Class>,
    /// Which findings give exit code 1
    #[arg(long, value_enum, default_value_t = FailOn::Hazard, ignore_case = true)]
    pub fail_on: FailOn,
    /// How long one case may take [default: 60, and more for large cases and while a driver compiles]
    #[arg(long, value_name = "SECONDS", value_parser = positive_seconds)]
    pub timeout: Option<Duration>,
}

#[derive(Debug, Args)]
pub(crate) struct RunArguments {
    /// Case ids, such as mul_mat/type=q4_K,m=64,n=9,k=2048,data=outliers; they run in this order
    #[arg(value_name = "CASE")]
    pub cases: Vec<String>,
    #[command(flatten)]
    pub filters: Filters,
    #[command(flatten)]
    pub judging: Judging,
    /// Run each case this many times, to expose races
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    pub repeat: u32,
    /// How long to search for the findings' smallest cases, boundaries and causes; 0 is no search
    #[arg(long, value_name = "SECONDS", default_value = "120", value_parser = seconds)]
    pub budget: Duration,
    /// Save the tensors of each finding's smallest case under this folder, as .npy files
    #[arg(long, value_name = "DIR")]
    pub dump: Option<PathBuf>,
}

#[derive(Debug, Args)]
pub(crate) struct SweepArguments {
    /// The case whose key is varied
    pub case: String,
    /// An integer key with its first and last value, such as n=1..16384; mag is the input's magnitude, as a power of 2
    #[arg(long, value_name = "KEY=FIRST..LAST")]
    pub over: Over,
    /// After each value that passes, judge this case too, to find damage that outlives a case
    #[arg(long, value_name = "CASE")]
    pub then: Option<String>,
    #[command(flatten)]
    pub judging: Judging,
}

#[derive(Debug, Args)]
pub(crate) struct SelftestArguments {
    /// Only the kernels of this op; may be repeated
    #[arg(long = "op", value_name = "OP", value_delimiter = ',')]
    pub ops: Vec<Op>,
    /// With a case's id, this fixes its inputs
    #[arg(long, default_value_t = 0)]
    pub seed: u64,
    /// Also write JSON to this file, or with - to standard output
    #[arg(long, value_name = "FILE")]
    pub json: Option<PathBuf>,
}

/// A key, and the values that a sweep gives it.
#[derive(Debug, Clone)]
pub(crate) struct Over {
    pub key: String,
    pub range: RangeInclusive<i64>,
}

impl FromStr for Over {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Over, Self::Err> {
        let parse = || {
            let (key, range) = text.split_once('=')?;
            let (first, last) = range.split_once("..")?;
            let range = first.trim().parse().ok()?..=last.trim_start_matches('=').trim().parse().ok()?;
            (!range.is_empty()).then(|| Over { key: key.trim().to_owned(), range })
        };
        parse().ok_or("expected KEY=FIRST..LAST with FIRST at most LAST, such as n=1..16384")
    }
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds: &f64| (0.0..=1e6).contains(seconds));
    seconds.map(|seconds| Duration::from_secs_f64(seconds.abs())).ok_or("expected a number of seconds, up to 1000000")
}

fn positive_seconds(text: &str) -> Result<Duration, &'static str> {
    seconds(text).ok().filter(|time| !time.is_zero()).ok_or("expected a number of seconds above 0, up to 1000000")
}
