//! What only the report of `conform diagnose` has.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Why a run is garbage, in a word.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Answer {
    /// The backends computed it rightly.
    Sound,
    /// A node is wrong on its own inputs, or crashes.
    Kernel,
    /// Nodes are right apart and wrong together.
    Fusion,
    /// A weight, an input or a copy did not arrive whole.
    Transfer,
    /// A tensor changed though nothing should have written it.
    Memory,
    /// It is wrong only without added synchronization, or only when a captured graph is replayed.
    Timing,
    /// The model's file is damaged.
    Model,
    /// The backends are right, and a flag contradicts the model.
    Settings,
    /// What could not be judged might hold the fault.
    #[default]
    Undecided,
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// Two neighbouring values of a key, of which one is right and the other wrong.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Threshold {
    /// A key of the node's op, or `position` for a token's place in its sequence.
    pub key: String,
    /// The lower value.
    pub last: i64,
    /// The next that the key can have.
    pub first: i64,
}

/// A change to the user's command or build.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Workaround {
    /// Flags or variables as they are typed, or else words.
    pub change: String,
    /// Whether the fault went when the command ran with it. Null if it was not tried.
    pub cured: Option<bool>,
}

/// Error and headroom, with a line for each layer and a column for some tokens. Null is where nothing was measured.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Profile {
    /// Tokens are counted over the whole run.
    pub tokens_per_column: usize,
    /// The largest error of a node, as a share of its right values' size. The largest f32 stands for one that is not finite.
    pub error: Vec<Vec<Option<f32>>>,
    /// 65504 over the largest finite value that a node wrote.
    pub headroom: Vec<Vec<Option<f32>>>,
}

/// One run of the user's command.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Pass {
    /// What it was for, such as `undisturbed` or `watched`.
    pub name: String,
    /// From its start to its end.
    pub seconds: f64,
    /// How many it computed.
    pub tokens: usize,
}

/// Why a run is garbage. Only `answer` and `summary` are always there.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Diagnosis {
    /// In a word.
    pub answer: Answer,
    /// In a sentence.
    pub summary: String,
    /// Where it goes wrong.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    /// The op of the wrong node or of the writer, or those of the smallest wrong group.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ops: Vec<String>,
    /// The wrong node, the last of the group, or the writer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// The damaged tensor, or the weight that the node reads.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tensor: Option<String>,
    /// The offset in that tensor of its first wrong byte, and the one after its last.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bytes: Option<[u64; 2]>,
    /// A kernel's cause, as in a finding.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    /// The flag that contradicts the model, with its value.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub flag: Option<String>,
    /// What the model's file says instead.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model_value: Option<String>,
    /// Where it starts or ends.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub boundaries: Vec<Threshold>,
    /// In words: what it takes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub when: Vec<String>,
    /// Whether the run was sound with only what is accused put right. Absent if that was not tried.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repaired: Option<bool>,
    /// The same in words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proof: Option<String>,
    /// The cheapest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub workarounds: Vec<Workaround>,
    /// The path of a file that shows the fault without the model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reproducer: Option<String>,
    /// The command that runs that file, without private paths.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reproduce: Option<String>,
    /// Further faults, and what else was noticed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub also: Vec<String>,
    /// What was found right.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checked: Option<String>,
    /// What to do or to run next.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
    /// The builds and devices of the run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub build: Option<String>,
    /// In order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub passes: Vec<Pass>,
    /// From the watched pass.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub profile: Option<Profile>,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(untagged)]
enum Conclusion {
    Lines(Vec<String>),
    Diagnosis(Box<Diagnosis>),
}

// Two fields of a report share this key in JSON. Each is flattened through it, and takes the form that is its own.
#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) struct SharedKey {
    /// From `conform triage`, lines to paste into an issue. From `conform diagnose`, its answer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    diagnosis: Option<Conclusion>,
}

pub(super) mod as_lines {
    use super::*;

    pub fn serialize<S: Serializer>(lines: &[String], serializer: S) -> Result<S::Ok, S::Error> {
        SharedKey { diagnosis: (!lines.is_empty()).then(|| Conclusion::Lines(lines.to_vec())) }.serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
        // A struct would take the key away from the other field, and a map leaves it.
        let keys = serde_json::Map::deserialize(deserializer)?;
        let lines = keys.get("diagnosis").filter(|value| !value.is_object());
        lines.map_or(Ok(Vec::new()), |lines| Vec::deserialize(lines).map_err(serde::de::Error::custom))
    }
}

pub(super) mod as_answer {
    use super::*;

    pub fn serialize<S: Serializer>(diagnosis: &Option<Diagnosis>, serializer: S) -> Result<S::Ok, S::Error> {
        SharedKey { diagnosis: diagnosis.clone().map(Box::new).map(Conclusion::Diagnosis) }.serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Diagnosis>, D::Error> {
        Ok(match SharedKey::deserialize(deserializer)?.diagnosis {
            Some(Conclusion::Diagnosis(diagnosis)) => Some(*diagnosis),
            _ => None,
        })
    }
}
