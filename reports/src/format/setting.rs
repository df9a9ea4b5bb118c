//! What was run, and on what.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// One device of one backend.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Target {
    /// What `--backend` takes, such as `ggml:Vulkan0`.
    pub name: String,
    /// The hardware, in the driver's words.
    pub description: String,
    /// The driver or library, with its version.
    pub driver: String,
    /// For a GPU of a llama.cpp build, the driver under that library.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub system_driver: Option<String>,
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
    /// What a llama.cpp backend says that it was built with, such as `FORCE_CUBLAS`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub build_features: BTreeMap<String, String>,
}

/// Whether a target of this name is the processor itself.
pub(crate) fn is_host(name: &str) -> bool {
    let name = name.to_lowercase();
    ["cpu:", "ggml:cpu", "ggml:blas", "ggml:amx"].iter().any(|start| name.starts_with(start))
}

/// The computer, without anything that names it or its user.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Machine {
    /// The operating system, with its version.
    pub os: String,
    /// The version of its kernel.
    pub kernel: String,
    /// The processor's architecture.
    pub arch: String,
    /// The processor's model.
    pub cpu: String,
    /// The threads that the run could use.
    pub threads: usize,
    /// The size of the main memory.
    pub memory_bytes: u64,
    /// The instruction sets that kernels choose by.
    pub cpu_features: Vec<String>,
    /// The versions of the GPU drivers in the kernel that tell theirs.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub kernel_drivers: BTreeMap<String, String>,
    /// The variables that were set, of those that change kernels. Paths are cut down to file names.
    pub environment: BTreeMap<String, String>,
}

/// A llama.cpp build.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Library {
    /// What `--lib` was, with `~` for the home folder.
    pub path: String,
    /// ggml's version, if the build tells.
    pub version: Option<String>,
    /// Its commit, if the build tells.
    pub commit: Option<String>,
    /// The SHA-256 of each of its libraries, by file name.
    pub files: BTreeMap<String, String>,
}

/// One of several disjoint parts of a plan.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Shard {
    /// From 1.
    pub index: u64,
    /// How many parts there are.
    pub count: u64,
}

/// What a run was asked to do.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Plan {
    /// The ids that were named.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub named: Vec<String>,
    /// `--op`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ops: Vec<String>,
    /// `--type`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub types: Vec<String>,
    /// `--backend`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub backends: Vec<String>,
    /// `--all-variants`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub all_variants: bool,
    /// `--repeat`.
    pub repeat: u32,
    /// `--shard`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard: Option<Shard>,
    /// What was asked for and has no case, such as a failing line of an imported log.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unmet: Vec<String>,
    /// The number of cases in this run.
    pub cases: usize,
    /// The number of cases in all shards.
    pub total: usize,
    /// A checksum of the ids in all shards.
    pub digest: String,
}
