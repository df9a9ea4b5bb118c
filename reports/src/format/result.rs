//! One case on one target.

use std::{borrow::Cow, fmt};

use serde::{Deserialize, Serialize};

use super::Node;
use crate::number;

/// What became of one case on one target.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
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
    /// Every verdict, in order.
    pub const ALL: [Verdict; 8] = {
        use Verdict::*;
        [Pass, Fail, Crash, Timeout, Flaky, Hazard, Unsupported, Skipped]
    };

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

/// One case on one target.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct CaseResult {
    /// The target's name.
    pub target: String,
    /// The case's id.
    pub case: String,
    /// The op's name.
    pub op: String,
    /// Present in a trace, where the id only describes the node.
    #[serde(flatten)]
    pub node: Option<Node>,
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

impl CaseResult {
    /// The `detail` of a case that an interrupt kept from running.
    pub const INTERRUPTED: &str = "interrupted";
    /// The `cause` of a result that is wrong only after other cases.
    pub const HISTORY: &str = "history";

    /// A result that has nothing but a verdict.
    pub fn new(target: &str, case: &str, verdict: Verdict) -> CaseResult {
        CaseResult {
            target: target.to_owned(),
            case: case.to_owned(),
            op: case.split('/').next().unwrap_or_default().to_owned(),
            node: None,
            verdict,
            cause: None,
            class: None,
            measurement: None,
            detail: None,
            pattern: None,
            after: Vec::new(),
            note: None,
            worst: None,
            stderr: None,
        }
    }

    /// What tells it from the other results of its target: its id, and in a trace its node.
    pub fn name(&self) -> Cow<'_, str> {
        self.node.as_ref().map_or(Cow::Borrowed(&self.case), |node| format!("{} {}", node.name, self.op).into())
    }

    /// Whether the run ended before it got to this case.
    pub fn is_pending(&self) -> bool {
        self.verdict == Verdict::Skipped && self.detail.as_deref() == Some(Self::INTERRUPTED)
    }
}

/// How far an answer was from the right one.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Measurement {
    /// The test that came nearest to its limit, or went furthest past it.
    pub check: String,
    /// That test's error, as a share of the output's RMS.
    #[serde(with = "number::saturating")]
    #[cfg_attr(test, schemars(with = "f64"))]
    pub error: f64,
    /// That test's limit, in the same unit.
    #[serde(with = "number::saturating")]
    #[cfg_attr(test, schemars(with = "f64"))]
    pub limit: f64,
    /// The sum of squared errors over the sum of squared values, as `test-backend-ops` prints it.
    #[serde(with = "number::saturating")]
    #[cfg_attr(test, schemars(with = "f64"))]
    pub nmse: f64,
}

/// One value of an output.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Element {
    /// The name of the output.
    pub tensor: String,
    /// The round of the case in which it was computed.
    pub round: usize,
    /// First dimension first.
    pub index: [usize; 4],
    /// What the kernel gave.
    #[serde(with = "number::spelled")]
    #[cfg_attr(test, schemars(with = "number::spelled::Written"))]
    pub got: f64,
    /// The right value.
    #[serde(with = "number::spelled")]
    #[cfg_attr(test, schemars(with = "number::spelled::Written"))]
    pub want: f64,
    /// How far apart they may be.
    #[serde(with = "number::saturating")]
    #[cfg_attr(test, schemars(with = "f64"))]
    pub allowed: f64,
}

/// A familiar form of errors.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Pattern {
    /// In one word, such as `tail`.
    pub kind: String,
    /// With its place or its size.
    pub text: String,
}
