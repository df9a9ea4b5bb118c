//! The report, field for field as it is written in JSON. `docs/reports.md` describes it for readers of that.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

use crate::number;

/// The number of the format that this version writes.
pub const FORMAT: u32 = 1;

/// What became of one case on one target.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// Within what the op's precision contract allows.
    Pass,
    /// No legitimate precision explains the answer, or memory outside the output changed.
    Fail,
    /// The worker died on this case.
    Crash,
    /// The worker hung on this case.
    Timeout,
    /// The same bytes gave a right and a wrong answer.
    Flaky,
    /// A known shortcut loses the result on inputs that real models can produce.
    Hazard,
    /// The device declines the case.
    Unsupported,
    /// We could not try.
    Skipped,
}

impl Verdict {
    /// Whether a kernel ran.
    pub fn is_tested(self) -> bool {
        !matches!(self, Verdict::Unsupported | Verdict::Skipped)
    }

    /// Whether a kernel ran and something was wrong.
    pub fn is_finding(self) -> bool {
        self.is_tested() && self != Verdict::Pass
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// Everything that a run found.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// [`FORMAT`].
    pub format: u32,
    /// The version of conform that wrote it.
    pub version: String,
    /// The suite that ran, if the cases were not only named one by one.
    pub suite: Option<String>,
    /// With a case's id, this gives its inputs.
    pub seed: u64,
    /// The loosest precision class that was allowed to pass, if the run asked for more than the contract.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub require: Option<String>,
    /// False if the run was interrupted.
    pub complete: bool,
    /// What a user might expect to have been tested and was not, with the reason.
    pub warnings: Vec<String>,
    /// What the cases ran on.
    pub targets: Vec<Target>,
    /// The results that are wrong, grouped by cause.
    pub findings: Vec<Finding>,
    /// In a sweep, each place where the verdict or the precision class changes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub boundaries: Option<Vec<Boundary>>,
    /// Which arithmetic each target turned out to use.
    pub precision: Vec<Precision>,
    /// One for each target and planned case.
    pub results: Vec<CaseResult>,
}

/// One device of one backend.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Target {
    /// What `--backend` takes, such as `ggml:Vulkan0`.
    pub name: String,
    /// The hardware, in the driver's words.
    pub description: String,
    /// The driver or library, with its version.
    pub driver: String,
    /// Whether a GPU's API is served by the processor.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub software: bool,
    /// Whether it is an arithmetic variant of our kernels.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub variant: bool,
    /// The size of the device's memory, if the driver tells.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory_bytes: Option<u64>,
    /// Whether it has `f16`, `subgroups` and `integer_dot`, for our GPU backends.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub features: BTreeMap<String, bool>,
}

/// One case on one target.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CaseResult {
    /// The target's name.
    pub target: String,
    /// The case's id.
    pub case: String,
    /// The op's name.
    pub op: String,
    /// What became of it.
    pub verdict: Verdict,
    /// Present exactly if the verdict is a finding.
    pub cause: Option<String>,
    /// The tightest precision class that explains the errors.
    pub class: Option<String>,
    /// Present if the kernel gave an answer.
    #[serde(flatten)]
    pub measurement: Option<Measurement>,
    /// In words: why it did not run, how it died, or where the wrong values lie.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// The form of the errors, if it is a familiar one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pattern: Option<Pattern>,
    /// The earlier cases that provoke it, in order, if the case is right on its own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<String>,
    /// What a reader should know about how the case was judged.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    /// For a wrong answer, the value that is furthest off.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub worst: Option<Element>,
    /// For a crash or a timeout, the end of what the worker printed during the case.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stderr: Option<String>,
}

/// How far an answer was from the right one.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Measurement {
    /// The test that came nearest to its limit, or went furthest past it.
    pub check: String,
    /// That test's error, as a share of the output's RMS.
    #[serde(with = "number::saturating")]
    pub error: f64,
    /// That test's limit, in the same unit.
    #[serde(with = "number::saturating")]
    pub limit: f64,
    /// The sum of squared errors over the sum of squared values, as `test-backend-ops` prints it.
    #[serde(with = "number::saturating")]
    pub nmse: f64,
}

/// One value of an output.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Element {
    /// The name of the output.
    pub tensor: String,
    /// The round of the case in which it was computed.
    pub round: usize,
    /// First dimension first.
    pub index: [usize; 4],
    /// What the kernel gave.
    #[serde(with = "number::spelled")]
    pub got: f64,
    /// The right value.
    #[serde(with = "number::spelled")]
    pub want: f64,
    /// How far apart they may be.
    #[serde(with = "number::saturating")]
    pub allowed: f64,
}

/// A familiar form of errors.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pattern {
    /// In one word, such as `tail`.
    pub kind: String,
    /// With its place or its size.
    pub text: String,
}

/// Two neighbouring values of a key that give different results.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Boundary {
    /// The target's name.
    pub target: String,
    /// The key's name.
    pub key: String,
    /// The lower value.
    pub last: i64,
    /// The next that the key can have.
    pub first: i64,
    /// The verdict at `last`.
    pub from: Verdict,
    /// The verdict at `first`.
    pub to: Verdict,
    /// The precision class at `last`.
    pub from_class: Option<String>,
    /// The precision class at `first`.
    pub to_class: Option<String>,
    /// The cause at `last`.
    pub from_cause: Option<String>,
    /// The cause at `first`.
    pub to_cause: Option<String>,
    /// The id with `first`.
    pub case: String,
}

/// What our own kernels make of a finding's smallest case, on the same device.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Control {
    /// Our target's name.
    pub target: String,
    /// What became of the case there.
    pub verdict: Verdict,
}

/// The results on one target that one fault seems to explain. They share a verdict and a cause.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    /// The result of the smallest case that was found to fail in the same way.
    #[serde(flatten)]
    pub smallest: CaseResult,
    /// The ids of the planned cases that did.
    pub cases: Vec<String>,
    /// What they share and other cases of the op do not, such as `n >= 9`.
    pub conditions: Vec<String>,
    /// Where it starts and ends along each key that was searched.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub boundaries: Vec<Boundary>,
    /// What changing the magnitudes showed about its cause.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub experiments: Vec<String>,
    /// Present if our own kernels could run on the same device.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub control: Option<Control>,
    /// Whether the search for a smaller case, boundaries and a cause was cut short.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub out_of_time: bool,
    /// The folder that holds the smallest case's tensors, if they were saved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dump: Option<String>,
    /// A shell command that runs the smallest again.
    pub reproduce: String,
}

/// The precision classes that some types have on one target, by token count.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Precision {
    /// The target's name.
    pub target: String,
    /// The op's name.
    pub op: String,
    /// The types that behave alike.
    pub types: Vec<String>,
    /// Each class with the token counts at which it was seen, in order of those.
    pub classes: Vec<(String, Vec<u64>)>,
}
