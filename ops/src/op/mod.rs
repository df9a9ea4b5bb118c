//! The ops. Each has one module here, and one of the same name in the reference and in each backend.

pub mod gdn;
pub mod mul_mat;

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{Case, Cost, Key, Problem, Suite, UnknownName, data::Rng};

/// What an op's module provides.
pub(crate) struct Spec {
    pub name: &'static str,
    /// Other accepted names, such as ggml's.
    pub aliases: &'static [&'static str],
    pub keys: &'static [Key],
    /// The rule that a combination of values breaks, if any.
    pub check: fn(&Case) -> Result<(), String>,
    pub cost: fn(&Case) -> Cost,
    pub generate: fn(&Case, Rng) -> Problem,
    /// The part after the slash of each id in a suite.
    pub suite: fn(Suite) -> Vec<String>,
}

/// An operation that kernels implement.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Op {
    /// Weights times activations.
    MulMat,
    /// The Gated DeltaNet scan.
    Gdn,
}

/// In the order of the enum.
const SPECS: &[(Op, &Spec)] = &[(Op::MulMat, &mul_mat::SPEC), (Op::Gdn, &gdn::SPEC)];

impl Op {
    /// Every op, in the order in which suites run them.
    pub fn all() -> impl Iterator<Item = Op> {
        SPECS.iter().map(|(op, _)| *op)
    }

    /// The name that starts the op's case ids.
    pub fn name(self) -> &'static str {
        self.spec().name
    }

    /// The op's keys, in the order in which ids print them.
    pub fn keys(self) -> &'static [Key] {
        self.spec().keys
    }

    pub(crate) fn spec(self) -> &'static Spec {
        SPECS[self as usize].1
    }
}

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Op {
    type Err = UnknownName;

    fn from_str(text: &str) -> Result<Self, UnknownName> {
        let lower = text.to_ascii_lowercase();
        let name = lower.strip_prefix("ggml_op_").or_else(|| lower.strip_prefix("ggml_")).unwrap_or(&lower);
        let found = Op::all().find(|op| op.name() == name || op.spec().aliases.contains(&name));
        found.ok_or_else(|| UnknownName::new("op", text, Op::all()))
    }
}

/// Checks that the value of a key is a multiple of something that `of` describes.
fn require_multiple(case: &Case, key: &str, divisor: usize, of: &str) -> Result<(), String> {
    match case.size(key) {
        value if value.is_multiple_of(divisor) => Ok(()),
        value => Err(format!("{key} must be a multiple of {of} ({divisor}), and {value} is not")),
    }
}
