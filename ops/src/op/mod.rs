//! The ops. Each has one module here, and one of the same name in the reference and in each backend.

pub mod copy;
pub mod elementwise;
pub mod flash_attn;
pub mod gdn;
pub mod get_rows;
pub mod glu;
pub mod l2_norm;
pub mod moe_ffn;
pub mod moe_route;
pub mod mul_mat;
pub mod mul_mat_id;
mod norm;
pub mod rms_norm;
pub mod rope;
mod scan;
pub mod set_rows;
pub mod soft_max;
pub mod ssm_conv;
pub mod ssm_scan;

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{Case, Cost, DType, Key, Problem, Suite, UnknownName, data::Rng};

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
    /// The same for the cases that `standard` gains for a type that only the loaded library knows.
    pub foreign: fn(DType) -> Vec<String>,
}

impl Spec {
    /// For an op to take what it has no need of: aliases, rules between its keys, and cases for foreign types.
    const BASE: Spec = Spec {
        name: "",
        aliases: &[],
        keys: &[],
        check: |_| Ok(()),
        cost: |_| unreachable!("every op has its own"),
        generate: |_, _| unreachable!("every op has its own"),
        suite: |_| Vec::new(),
        foreign: |_| Vec::new(),
    };
}

/// An operation that kernels implement.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Op {
    /// Weights times activations.
    MulMat,
    /// The same with each token's own experts.
    MulMatId,
    /// Attention in one kernel.
    FlashAttn,
    /// The Gated DeltaNet scan.
    Gdn,
    /// Mamba's selective scan.
    SsmScan,
    /// The short convolution before a scan.
    SsmConv,
    /// The choice of experts, and their weights.
    MoeRoute,
    /// A whole mixture-of-experts layer.
    MoeFfn,
    /// Rows divided by their root mean square.
    RmsNorm,
    /// Rows divided by their length.
    L2Norm,
    /// The softmax of rows, with a mask.
    SoftMax,
    /// Rotary position embeddings.
    Rope,
    /// A gated linear unit.
    Glu,
    /// Rows looked up in a table.
    GetRows,
    /// Rows written into a cache.
    SetRows,
    /// A tensor moved between memories.
    Copy,
    /// The simple ops between the others, for `conform trace`. No suite has it.
    Elementwise,
}

/// In the order of the enum.
const SPECS: &[(Op, &Spec)] = &[
    (Op::MulMat, &mul_mat::SPEC),
    (Op::MulMatId, &mul_mat_id::SPEC),
    (Op::FlashAttn, &flash_attn::SPEC),
    (Op::Gdn, &gdn::SPEC),
    (Op::SsmScan, &ssm_scan::SPEC),
    (Op::SsmConv, &ssm_conv::SPEC),
    (Op::MoeRoute, &moe_route::SPEC),
    (Op::MoeFfn, &moe_ffn::SPEC),
    (Op::RmsNorm, &rms_norm::SPEC),
    (Op::L2Norm, &l2_norm::SPEC),
    (Op::SoftMax, &soft_max::SPEC),
    (Op::Rope, &rope::SPEC),
    (Op::Glu, &glu::SPEC),
    (Op::GetRows, &get_rows::SPEC),
    (Op::SetRows, &set_rows::SPEC),
    (Op::Copy, &copy::SPEC),
    (Op::Elementwise, &elementwise::SPEC),
];

impl Op {
    /// Every op that the suites have, in their order.
    pub fn all() -> impl Iterator<Item = Op> {
        SPECS.iter().map(|(op, _)| *op).filter(|op| *op != Op::Elementwise)
    }

    /// The name that starts the op's case ids.
    pub fn name(self) -> &'static str {
        self.spec().name
    }

    /// The op's keys, in the order in which ids print them.
    pub fn keys(self) -> &'static [Key] {
        self.spec().keys
    }

    /// The key with this name, in any letter case.
    pub fn key(self, name: &str) -> Result<&'static Key, UnknownName> {
        self.key_index(name).map(|index| &self.keys()[index])
    }

    pub(crate) fn key_index(self, name: &str) -> Result<usize, UnknownName> {
        let index = self.keys().iter().position(|key| key.name().eq_ignore_ascii_case(name));
        index.ok_or_else(|| UnknownName::new(format!("{self} key"), name, self.keys().iter().map(Key::name)))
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
        let found = SPECS.iter().map(|(op, _)| *op).find(|op| op.name() == name || op.spec().aliases.contains(&name));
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

/// Checks that the value of a key is whole blocks of the type that another names.
fn require_blocks(case: &Case, key: &str, type_key: &str) -> Result<(), String> {
    let dtype = case.dtype(type_key);
    require_multiple(case, key, dtype.block_len(), &format!("the block size of {dtype}"))
}
