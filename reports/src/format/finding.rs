//! Wrong results, grouped and explained.

use serde::{Deserialize, Serialize};

use super::{CaseResult, Verdict};

/// Two neighbouring values of a key that give different results.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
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
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Control {
    /// Our target's name.
    pub target: String,
    /// What became of the case there.
    pub verdict: Verdict,
}

/// The results on one target that one fault seems to explain. They share a verdict and a cause.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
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
    /// In a trace, the file that holds the node's inputs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bundle: Option<String>,
    /// From `conform triage`: what would keep a model away from it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub workarounds: Vec<String>,
    /// Where the errors lie in one of its cases.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub map: Option<ErrorMap>,
    /// What is known of it, if llama.cpp has been seen to do the same elsewhere.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub upstream: Option<String>,
    /// If llama.cpp is known to get only some of its cases wrong in this way: the others.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub new_cases: Vec<String>,
    /// Present if the baseline expects all its cases: the line and the note of the entry.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub baseline: Option<String>,
    /// A shell command that writes the smallest as a C file for upstream, if one can show it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub c_file: Option<String>,
    /// A shell command that runs the smallest again.
    pub reproduce: String,
}

impl Finding {
    /// A finding that has not been looked into.
    pub fn new(smallest: CaseResult, cases: Vec<String>, reproduce: String) -> Finding {
        Finding {
            smallest,
            cases,
            conditions: Vec::new(),
            boundaries: Vec::new(),
            experiments: Vec::new(),
            control: None,
            out_of_time: false,
            dump: None,
            bundle: None,
            workarounds: Vec::new(),
            map: None,
            upstream: None,
            new_cases: Vec::new(),
            baseline: None,
            c_file: None,
            reproduce,
        }
    }
}

/// A coarse picture of the errors in one output.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ErrorMap {
    /// The id of the case.
    pub case: String,
    /// The name of the output.
    pub tensor: String,
    /// First dimension first. That one runs along a line, and the others down the lines.
    pub shape: [usize; 4],
    /// A character for each cell, for its largest error as a share of the output's RMS. The digit `d` stands for at
    /// least 10^(d - 8), `0` for less than 1e-7, and `x` for a value that is not finite.
    pub lines: Vec<String>,
}

/// How results differ from what a baseline expects.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Change {
    /// They are wrong, and the baseline does not know them.
    New,
    /// They are wrong with another verdict or cause.
    Changed,
    /// They have become unsupported or skipped.
    Untested,
    /// The baseline expects them to be wrong, and they pass.
    Fixed,
}

/// Results of one op on one target that differ from the baseline in the same way.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Deviation {
    /// Which way.
    pub change: Change,
    /// The target's name.
    pub target: String,
    /// The op's name.
    pub op: String,
    /// What happened and what was expected, with the line of the baseline.
    pub text: String,
    /// Whether it passes: by `--fail-on` or `--allow-fixed`, or since the baseline is of an earlier revision.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub allowed: bool,
    /// The ids of the cases.
    pub cases: Vec<String>,
}
