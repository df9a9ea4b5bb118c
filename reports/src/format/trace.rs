//! What only the report of `conform trace` has.

use serde::{Deserialize, Serialize};

/// The node of a real graph that a result is of.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Node {
    /// llama.cpp's name for it.
    #[serde(rename = "node")]
    pub name: String,
    /// The name of the model's tensor that it reads.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub weight: Option<String>,
    /// Its layer, from 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub layer: Option<u64>,
    /// The graph that the result is from, counted from 0: the first in which it was wrong, or else its worst.
    pub graph: u64,
    /// 65504 over the largest magnitude that it read, summed or wrote in any graph. Under 1, a kernel that holds that
    /// in f16 overflows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub headroom: Option<f64>,
}

/// Computing nodes that were not judged.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Unjudged {
    /// ggml's name for their op.
    pub op: String,
    /// Why not.
    pub reason: String,
    /// How many, over all graphs.
    pub nodes: u64,
}

/// What was watched of a program.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Trace {
    /// `nodes`, `layers` or `outputs`; or `samples` in a diagnosis.
    pub watch: String,
    /// The graphs that the program computed.
    pub graphs: u64,
    /// The tokens in them.
    pub tokens: u64,
    /// The computing nodes that were judged, over all graphs.
    pub judged: u64,
    /// The others.
    pub unjudged: Vec<Unjudged>,
    /// The first node whose output was not finite.
    pub first_non_finite: Option<Node>,
}
