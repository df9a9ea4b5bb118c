//! What a hunt covered.

use serde::{Deserialize, Serialize};

/// What `conform hunt` was asked to do, and how far it got.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Hunt {
    /// `--budget`, in seconds.
    pub budget: f64,
    /// `--op`.
    pub ops: Vec<String>,
    /// `--type`.
    pub types: Vec<String>,
    /// One for each target. It is empty if the hunt was killed.
    pub coverage: Vec<Coverage>,
}

/// How far a hunt got on one target.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Coverage {
    /// The target's name.
    pub target: String,
    /// Its share of the time.
    pub seconds: f64,
    /// The cases that it was given.
    pub drawn: u64,
    /// Those for which a kernel ran.
    pub tested: u64,
    /// Those that went wrong. The results list each as the plainest case that goes wrong alike, and that only once.
    pub wrong: u64,
    /// Further cases that it was not given, since a bug that had been found or catalogued was expected in them.
    pub avoided: u64,
    /// About how many values were judged.
    pub values: u64,
    /// How many ops were tested.
    pub ops: usize,
    /// Those that were to be and were not: the device declined their cases, or time ran out.
    pub untested_ops: Vec<String>,
    /// The pairs of one key's kind of value with another's that were tried.
    pub pairs: usize,
    /// The cases that ran on the weights of the case before them.
    pub sequels: u64,
    /// The large cases that were repeated under load.
    pub races: u64,
    /// How often their kernels ran for that.
    pub race_runs: u64,
}
