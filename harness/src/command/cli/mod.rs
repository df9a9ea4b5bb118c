//! The command line.

mod models;
mod reports;
mod values;

use std::{path::PathBuf, time::Duration};

use clap::{
    Args, Parser, Subcommand,
    builder::{PathBufValueParser, TypedValueParser},
};
use conform_ops::{Op, Suite};
use conform_reference::Class;
use conform_reports::Shard;
pub(crate) use models::*;
pub(crate) use reports::*;
use values::{Over, device_pattern, memory, positive_seconds, seconds, server, shard};

use crate::source::plan::Choice;
pub(crate) use crate::system::from_home;

use crate::exec::targets::Selector;

const EXIT_CODES: &str = "Exit codes: 0 clean, 1 findings, 2 bad usage or input, 125 could not test.";

/// The end of a verb's help.
fn examples(commands: &[&str]) -> String {
    format!(
        "Examples:\n{}\n{EXIT_CODES}",
        commands.iter().map(|command| format!("  conform {command}\n")).collect::<String>()
    )
}

/// Checks that LLM kernels compute the right numbers, against an f64 reference
#[derive(Debug, Parser)]
#[command(name = "conform", version, after_help = EXIT_CODES)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Say why a llama.cpp command prints garbage, prove it, and try cures
    #[command(after_help = examples(&[
        "diagnose -- llama-cli -m model.gguf -p 'Hello' -n 32 -st",
        "diagnose -- llama-server -m model.gguf    # send the request that goes wrong, then press Ctrl-C",
        "diagnose --budget 1200 --out diagnosis -- python chat.py",
    ]))]
    Diagnose(Box<DiagnoseArguments>),
    /// List the targets that can be tested here
    #[command(after_help = examples(&["devices", "devices --lib llama.cpp/build", "devices --lib build --rpc 127.0.0.1:50052"]))]
    Devices(DevicesArguments),
    /// List the ids of a suite's cases, or the keys that ids can have
    #[command(after_help = examples(&["list --suite smoke --op gdn", "list --keys --op mul_mat"]))]
    List(ListArguments),
    /// Run cases on targets and judge the answers
    #[command(after_help = examples(&[
        "run",
        "run --backend vulkan --op gdn",
        "run --backend ggml --lib llama.cpp/build --fail-on new",
        "run --backend ggml --lib llama.cpp/build --json report.json --html report.html",
        "run mul_mat/type=q4_K,m=64,n=9,k=2048,data=outliers --backend ggml:CUDA0 --lib llama.cpp/build",
        "run --backend ggml:CUDA0 --lib llama.cpp/build --expect-device 'RTX 4090' --baseline known.toml",
        "run --resume report.json",
    ]))]
    Run(Box<RunArguments>),
    /// Draw cases that no suite lists, for as long as you give it
    #[command(after_help = examples(&[
        "hunt --backend ggml:CUDA0 --lib llama.cpp/build --fail-on new",
        "hunt --op mul_mat --type q4_K --budget 600 --seed 7 --backend ggml:Vulkan0 --lib build --json hunt.json",
    ]))]
    Hunt(Box<HuntArguments>),
    /// Find each value of a key at which the verdict or the precision changes
    #[command(after_help = examples(&[
        "sweep mul_mat/type=f16,k=1024 --over n=1..16384 --backend ggml:Vulkan0 --lib llama.cpp/build",
        "sweep mul_mat/type=q4_1,data=positive --over mag=-20..20 --backend ggml:CPU --lib llama.cpp/build",
        "sweep mul_mat/type=q5_K --over n=4096..16384 --then mul_mat/type=q5_K,n=1 --backend ggml:SYCL0 --lib build",
    ]))]
    Sweep(SweepArguments),
    /// Write a case as a C file that shows its fault with ggml alone
    #[command(after_help = examples(&[
        "reproduce mul_mat/type=q4_0,m=8,n=4,k=32,view_x=window,data=exact --backend ggml:CPU_REPACK --lib build --out repro.c",
        "reproduce conform-diagnosis/ffn_out-11-1.bundle --backend ggml:CUDA0 --lib build --out repro.c",
    ]))]
    Reproduce(ReproduceArguments),
    /// Test what one model does with its llama.cpp flags
    #[command(after_help = examples(&[
        "triage --model model.gguf --lib llama.cpp/build -- -ub 4096 -c 131072 -ctk q8_0 -ctv q4_0",
        "triage --model qwen3.6-27b --plan -- -fa off",
        "triage --from issue.txt --plan",
    ]))]
    Triage(Box<TriageArguments>),
    /// Run a llama.cpp program, and judge each node that it computes
    #[command(after_help = examples(&[
        "trace -- llama-cli -m model.gguf -p 'Hello' -n 16",
        "trace --layers 0..3 --op mul_mat --tokens 0..600 --json trace.json -- llama-server -m model.gguf",
        "trace --watch layers -- llama-cli -m model.gguf -p 'Hello' -n 16",
    ]))]
    Trace(Box<TraceArguments>),
    /// Show a stored report, or make a site of several
    #[command(after_help = examples(&[
        "report report.json --html report.html --markdown comment.md",
        "report report.json --compact --json published.json",
        "report reports/hardware --html site",
    ]))]
    Report(ReportArguments),
    /// Write the baseline that a report meets
    #[command(after_help = examples(&["baseline report.json --out known.toml"]))]
    Baseline(BaselineArguments),
    /// Show what broke, what was fixed and what lost precision between two reports
    #[command(after_help = examples(&["diff before.json after.json", "diff a.json b.json --pair ggml:CUDA0=ggml:Vulkan0"]))]
    Diff(DiffArguments),
    /// Join the reports of a run's shards
    #[command(after_help = examples(&["merge shard-*.json --json report.json --baseline known.toml"]))]
    Merge(MergeArguments),
    /// Check that the standard suite catches planted faults, and accuses no correct kernel
    #[command(after_help = examples(&["selftest", "selftest --op gdn --seed 3"]))]
    Selftest(SelftestArguments),
    /// Print the script that completes conform's verbs and flags in a shell
    #[command(after_help = examples(&[
        "completions bash > ~/.local/share/bash-completion/completions/conform",
        "completions zsh > ~/.zfunc/_conform",
        "completions fish > ~/.config/fish/completions/conform.fish",
    ]))]
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
    /// Serve one target over standard input and output
    #[command(hide = true)]
    Worker,
    /// Have a build decode with a model, so that `triage` can list its graphs
    #[command(hide = true)]
    Graphs { tokens: u32, lib: PathBuf, model: PathBuf },
}

#[derive(Debug, Args)]
pub(crate) struct Build {
    /// A llama.cpp build: its top folder, one of its programs, or libggml itself
    #[arg(long, value_name = "DIR", value_parser = PathBufValueParser::new().map(from_home))]
    pub lib: Option<PathBuf>,
    /// Also take the devices of these RPC servers of ggml's, as ggml:RPC0 and so on; may be repeated
    #[arg(long = "rpc", value_name = "HOST:PORT", value_delimiter = ',', value_parser = server)]
    pub servers: Vec<String>,
}

#[derive(Debug, Args)]
pub(crate) struct DevicesArguments {
    #[command(flatten)]
    pub build: Build,
    /// How long an RPC server may take to answer [default: 30]
    #[arg(long, value_name = "SECONDS", value_parser = positive_seconds)]
    pub timeout: Option<Duration>,
    /// Also write JSON to this file, or with - to standard output
    #[arg(long, value_name = "FILE")]
    pub json: Option<PathBuf>,
}

#[derive(Debug, Args)]
pub(crate) struct Filters {
    /// Only this op; may be repeated
    #[arg(long = "op", value_name = "OP", value_delimiter = ',', value_parser = Op::named)]
    pub named_ops: Vec<Vec<Op>>,
    /// Those that the names stand for, or that a resumed run had.
    #[arg(skip)]
    pub ops: Vec<Op>,
    /// Only cases of this type; may be repeated
    #[arg(long = "type", value_name = "TYPE", value_delimiter = ',')]
    pub types: Vec<String>,
    /// smoke, standard or large [default: standard, unless cases are named]
    #[arg(long)]
    pub suite: Option<Suite>,
    /// Take the cases from the output of llama.cpp's test-backend-ops, or with - from standard input
    #[arg(long, value_name = "FILE")]
    pub import: Option<PathBuf>,
    /// Only part I of N, counted from 1
    #[arg(long, value_name = "I/N", value_parser = shard)]
    pub shard: Option<Shard>,
}

impl Filters {
    /// Turns the names of ops into ops.
    pub fn resolve(&mut self) {
        self.ops.extend(self.named_ops.drain(..).flatten());
    }

    pub fn choice(&self) -> Choice<'_> {
        Choice { ops: &self.ops, types: &self.types, suite: self.suite, shard: self.shard, has_ggml: true }
    }
}

#[derive(Debug, Args)]
pub(crate) struct ListArguments {
    #[command(flatten)]
    pub filters: Filters,
    /// Describe each op's keys instead
    #[arg(long)]
    pub keys: bool,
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
    pub build: Build,
    /// Exit 125 unless a device's name holds this text, which may have * and |; may be repeated
    #[arg(long = "expect-device", value_name = "PATTERN", value_parser = device_pattern)]
    pub expected_devices: Vec<String>,
    /// With a case's id, this fixes its inputs [default: 0]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// Fail what needs a looser class than this: f32, f16-operands, bf16-operands, q8-activations or f16-accumulator
    #[arg(long, value_name = "CLASS")]
    pub require: Option<Class>,
    /// Which findings give exit code 1 [default: hazard]
    #[arg(long, value_enum, ignore_case = true)]
    pub fail_on: Option<FailOn>,
    /// How long one case may take [default: 60, and more for large cases and while a driver compiles]
    #[arg(long, value_name = "SECONDS", value_parser = positive_seconds)]
    pub timeout: Option<Duration>,
    /// How many processor cores to use [default: all]
    #[arg(long, short, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=4096))]
    pub jobs: Option<u16>,
    /// The memory that cases may take, such as 2GiB or 500M; those that need more are skipped [default: what is free]
    #[arg(long, value_name = "SIZE", value_parser = memory)]
    pub memory: Option<u64>,
    /// Print every finding in full and each op's results, even if that takes more than a screen
    #[arg(long)]
    pub details: bool,
    #[command(flatten)]
    pub renderings: Renderings,
}

#[derive(Debug, Args)]
pub(crate) struct RunArguments {
    /// Case ids, such as mul_mat/type=q4_K,m=64,n=9,k=2048,data=outliers, or bundles that `trace` saved; they run in this order
    #[arg(value_name = "CASE")]
    pub cases: Vec<String>,
    #[command(flatten)]
    pub filters: Filters,
    /// Finish the run of this partial report [default: that of --json, or a fresh run if there is none]
    #[arg(long, value_name = "REPORT", num_args = 0..=1)]
    pub resume: Option<Option<PathBuf>>,
    /// Run what went wrong in this report
    #[arg(long, value_name = "REPORT", conflicts_with_all = ["cases", "suite", "resume", "import"])]
    pub rerun: Option<PathBuf>,
    /// Run each case this many times, to expose races [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub repeat: Option<u32>,
    /// How long to search for the findings' smallest cases, boundaries and causes; 0 is no search
    #[arg(long, value_name = "SECONDS", default_value = "120", value_parser = seconds)]
    pub budget: Duration,
    /// Save the tensors of each finding's smallest case under this folder, as .npy files
    #[arg(long, value_name = "DIR")]
    pub dump: Option<PathBuf>,
    #[command(flatten)]
    pub judging: Judging,
    #[command(flatten)]
    pub gate: Gate,
}

#[derive(Debug, Args)]
pub(crate) struct HuntArguments {
    /// Only this op; may be repeated
    #[arg(long = "op", value_name = "OP", value_delimiter = ',', value_parser = Op::named)]
    pub ops: Vec<Vec<Op>>,
    /// Only cases of this type; may be repeated
    #[arg(long = "type", value_name = "TYPE", value_delimiter = ',')]
    pub types: Vec<String>,
    /// How long to take for all targets together, the search for the findings' smallest cases included
    #[arg(long, value_name = "SECONDS", default_value = "120", value_parser = positive_seconds)]
    pub budget: Duration,
    #[command(flatten)]
    pub judging: Judging,
    #[command(flatten)]
    pub gate: Gate,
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
pub(crate) struct ReproduceArguments {
    /// A case's id, or a bundle
    pub case: String,
    /// The device, such as ggml:CUDA0
    #[arg(long, value_name = "TARGET")]
    pub backend: Selector,
    /// The llama.cpp build that has it
    #[arg(long, value_name = "DIR", value_parser = PathBufValueParser::new().map(from_home))]
    pub lib: PathBuf,
    /// With a case's id, this fixes its inputs
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
    /// Compute it this many times, to show a race
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=1 << 30))]
    pub repeat: u32,
    /// The C file; data that is too large for it goes to FILE.bin
    #[arg(long, value_name = "FILE")]
    pub out: PathBuf,
}

#[derive(Debug, Args)]
pub(crate) struct SelftestArguments {
    /// Only the kernels of this op; may be repeated
    #[arg(long = "op", value_name = "OP", value_delimiter = ',')]
    pub ops: Vec<Op>,
    /// With a case's id, this fixes its inputs
    #[arg(long, default_value_t = 0)]
    pub seed: u64,
    /// Which findings catch a fault [default: hazard]
    #[arg(long, value_enum, ignore_case = true)]
    pub fail_on: Option<FailOn>,
    /// Also write JSON to this file, or with - to standard output
    #[arg(long, value_name = "FILE")]
    pub json: Option<PathBuf>,
}
