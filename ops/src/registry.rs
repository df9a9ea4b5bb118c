//! The list of all ops: the sixteen that have modules, and the entries of the [table](crate::table).

use std::{fmt, str::FromStr, sync::LazyLock};

use serde::{Deserialize, Serialize};

use crate::{
    Case, CaseError, Cost, DType, Key, Keys, Problem, Suite, UnknownName,
    data::Rng,
    error::require,
    op::*,
    operand::Operand,
    table::{Entry, arithmetic, copies, functions, fused, images, mixing, patterns, rows, scans},
};

/// What an op's module provides.
pub(crate) struct Spec {
    pub name: &'static str,
    /// Other accepted names, such as ggml's.
    pub aliases: &'static [&'static str],
    /// The revision of the suites that first has it.
    pub revision: u32,
    /// Its own keys. Its operands add theirs.
    pub keys: &'static [Key],
    pub operands: &'static [Operand],
    /// The rule that a combination of values breaks, if any.
    pub check: fn(&Case) -> Result<(), CaseError>,
    pub cost: fn(&Case) -> Cost,
    pub generate: fn(&Case, Rng) -> Problem,
    /// The cases that it lists for a suite.
    pub suite: fn(Suite) -> Vec<Keys>,
    /// Those that `standard` gains for a type that only the loaded library knows.
    pub foreign: fn(DType) -> Vec<Keys>,
    pub entry: Option<&'static Entry>,
}

impl Spec {
    /// For an op to take what it has no need of.
    pub const BASE: Spec = Spec {
        name: "",
        aliases: &[],
        revision: 1,
        keys: &[],
        operands: &[],
        check: |_| Ok(()),
        cost: |_| unreachable!("every op has its own"),
        generate: |_, _| unreachable!("every op has its own"),
        suite: |_| Vec::new(),
        foreign: |_| Vec::new(),
        entry: None,
    };
}

macro_rules! ops {
    (modules { $($(#[$doc:meta])* $own:ident => $spec:expr,)* } table { $($listed:ident => $entry:expr,)* }) => {
        /// An operation that kernels implement.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum Op {
            $($(#[$doc])* $own,)*
            $(#[doc(hidden)] $listed,)*
        }

        /// In the order of the enum.
        static SPECS: &[(Op, Spec)] = &[$((Op::$own, $spec),)* $((Op::$listed, Entry::spec(&const { $entry })),)*];
    };
}

ops! {
    modules {
        /// Weights times activations.
        MulMat => mul_mat::SPEC,
        /// The same with each token's own experts.
        MulMatId => mul_mat_id::SPEC,
        /// Attention in one kernel.
        FlashAttn => flash_attn::SPEC,
        /// The Gated DeltaNet scan.
        Gdn => gdn::SPEC,
        /// Mamba's selective scan.
        SsmScan => ssm_scan::SPEC,
        /// The short convolution before a scan.
        SsmConv => ssm_conv::SPEC,
        /// The choice of experts, and their weights.
        MoeRoute => moe_route::SPEC,
        /// A whole mixture-of-experts layer.
        MoeFfn => moe_ffn::SPEC,
        /// Rows divided by their root mean square.
        RmsNorm => rms_norm::SPEC,
        /// Rows divided by their length.
        L2Norm => l2_norm::SPEC,
        /// The softmax of rows, with a mask.
        SoftMax => soft_max::SPEC,
        /// Rotary position embeddings.
        Rope => rope::SPEC,
        /// A gated linear unit.
        Glu => glu::SPEC,
        /// Rows looked up in a table.
        GetRows => get_rows::SPEC,
        /// Rows written into a cache.
        SetRows => set_rows::SPEC,
        /// A tensor moved between memories.
        Copy => copy::SPEC,
        /// Some simple ops under one name. No suite has it.
        Elementwise => elementwise::SPEC,
        /// The reverse of `Rope`.
        #[doc(hidden)]
        RopeBack => rope::BACK,
        /// Rows written into a cache and read again.
        #[doc(hidden)]
        KvCache => kv_cache::SPEC,
    }
    table {
        Add => arithmetic::binary("add"),
        Sub => arithmetic::binary("sub"),
        Mul => arithmetic::binary("mul"),
        Div => arithmetic::DIV,
        AddId => arithmetic::ADD_ID,
        Scale => arithmetic::SCALE,
        Clamp => arithmetic::CLAMP,
        Sqr => functions::function("sqr"),
        Sin => functions::function("sin"),
        Cos => functions::function("cos"),
        Sqrt => functions::of_positives("sqrt"),
        Log => functions::of_positives("log"),
        Abs => functions::unary("abs"),
        Sgn => functions::unary("sgn"),
        Neg => functions::unary("neg"),
        Step => functions::unary("step"),
        Tanh => functions::unary("tanh"),
        Elu => functions::unary("elu"),
        Relu => functions::unary("relu"),
        Sigmoid => functions::unary("sigmoid"),
        Gelu => functions::unary("gelu"),
        GeluQuick => functions::unary("gelu_quick"),
        GeluErf => functions::unary("gelu_erf"),
        Silu => functions::unary("silu"),
        Hardswish => functions::unary("hardswish"),
        Hardsigmoid => functions::unary("hardsigmoid"),
        Exp => functions::unary("exp"),
        Expm1 => functions::unary("expm1"),
        Softplus => functions::unary("softplus"),
        Floor => functions::unary("floor"),
        Ceil => functions::unary("ceil"),
        Round => functions::unary("round"),
        Trunc => functions::unary("trunc"),
        LeakyRelu => functions::LEAKY_RELU,
        Xielu => functions::XIELU,
        SwigluClamp => functions::SWIGLU_CLAMP,
        Sum => rows::SUM,
        SumRows => rows::SUM_ROWS,
        Mean => rows::MEAN,
        Cumsum => rows::CUMSUM,
        Norm => rows::NORM,
        GroupNorm => rows::GROUP_NORM,
        Argsort => rows::ARGSORT,
        TopK => rows::TOP_K,
        Argmax => rows::ARGMAX,
        Cpy => copies::CPY,
        Cont => copies::CONT,
        Dup => copies::DUP,
        Concat => copies::CONCAT,
        Repeat => copies::REPEAT,
        Set => copies::SET,
        Acc => copies::ACC,
        Pad => patterns::PAD,
        PadReflect1d => patterns::PAD_REFLECT_1D,
        Roll => patterns::ROLL,
        Fill => patterns::FILL,
        Arange => patterns::ARANGE,
        Tri => patterns::TRI,
        Diag => patterns::DIAG,
        DiagMaskInf => patterns::DIAG_MASK_INF,
        Im2col => images::IM2COL,
        Col2im1d => images::COL2IM_1D,
        Conv2d => images::CONV_2D,
        Conv2dDw => images::CONV_2D_DW,
        ConvTranspose1d => images::CONV_TRANSPOSE_1D,
        Pool1d => images::POOL_1D,
        Pool2d => images::POOL_2D,
        Upscale => images::UPSCALE,
        RwkvWkv6 => scans::RWKV_WKV6,
        RwkvWkv7 => scans::RWKV_WKV7,
        GatedLinearAttn => scans::GATED_LINEAR_ATTN,
        SolveTri => scans::SOLVE_TRI,
        LightningIndexer => mixing::LIGHTNING_INDEXER,
        Dsv4HcComb => mixing::DSV4_HC_COMB,
        Dsv4HcPre => mixing::DSV4_HC_PRE,
        Dsv4HcPost => mixing::DSV4_HC_POST,
        AddAdd => fused::pointwise::ADD_ADD,
        AddChain => fused::pointwise::ADD_CHAIN,
        MulChain => fused::pointwise::MUL_CHAIN,
        Softcap => fused::pointwise::SOFTCAP,
        ReluSqr => fused::pointwise::RELU_SQR,
        UnaryMul => fused::pointwise::UNARY_MUL,
        Snake => fused::pointwise::SNAKE,
        MoeReduce => fused::pointwise::MOE_REDUCE,
        Dsv4HcPostGated => fused::pointwise::DSV4_HC_POST_GATED,
        NormFused => fused::norms::NORM_FUSED,
        RopeFused => fused::norms::ROPE_FUSED,
        L2NormBatch => fused::norms::L2_NORM_BATCH,
        MulMatFused => fused::heavy::MUL_MAT_FUSED,
        GdnCpy => fused::heavy::GDN_CPY,
    }
}

/// The keys of each op, in the same order.
static KEYS: LazyLock<Vec<Vec<Key>>> = LazyLock::new(|| {
    let all_keys = |spec: &Spec| {
        let of_operands = spec.operands.iter().flat_map(|operand| operand.keys(spec.operands));
        let common = spec.entry.iter().flat_map(|_| Entry::COMMON_KEYS);
        spec.keys.iter().chain(common).copied().chain(of_operands).collect()
    };
    SPECS.iter().map(|(_, spec)| all_keys(spec)).collect()
});

impl Op {
    /// The sixteen ops that every backend has, in the order of the suites.
    pub fn all() -> impl Iterator<Item = Op> {
        Op::every().filter(|op| op.is_of_every_backend())
    }

    /// Those, and then the ops that run on ggml alone.
    #[doc(hidden)]
    pub fn every() -> impl Iterator<Item = Op> {
        SPECS.iter().map(|(op, _)| *op)
    }

    /// Whether our own kernels have it.
    #[doc(hidden)]
    pub fn is_of_every_backend(self) -> bool {
        self <= Op::Copy
    }

    /// Whether it reads tensors that stay on a device from one case to the next.
    #[doc(hidden)]
    pub fn has_weights(self) -> bool {
        let has_own = matches!(self, Op::MulMat | Op::MulMatId | Op::MoeFfn | Op::GetRows);
        has_own || self.spec().operands.iter().any(|operand| operand.is_weight)
    }

    /// The name that starts the op's case ids.
    pub fn name(self) -> &'static str {
        self.spec().name
    }

    /// The op's keys, in the order in which ids print them.
    pub fn keys(self) -> &'static [Key] {
        &KEYS[self as usize]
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
        &SPECS[self as usize].1
    }

    /// Every op that a name stands for. `cpy` is ggml's conversion, and has always been a name of `copy` too.
    #[doc(hidden)]
    pub fn named(text: &str) -> Result<Vec<Op>, UnknownName> {
        let lower = text.to_ascii_lowercase();
        let name = lower.strip_prefix("ggml_op_").or_else(|| lower.strip_prefix("ggml_")).unwrap_or(&lower);
        match Op::every().find(|op| op.name() == name || op.spec().aliases.contains(&name)) {
            Some(Op::Cpy) => Ok(vec![Op::Copy, Op::Cpy]),
            Some(op) => Ok(vec![op]),
            None => Err(UnknownName::new("op", text, Op::every().filter(|op| *op != Op::Elementwise))),
        }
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
        Op::named(text).map(|ops| ops[0])
    }
}

/// Checks that the value of a key is a multiple of something that `of` describes.
pub(crate) fn require_multiple(case: &Case, key: &str, divisor: usize, of: &str) -> Result<(), CaseError> {
    let value = case.size(key);
    require(value.is_multiple_of(divisor), || {
        format!("{key} must be a multiple of {of} ({divisor}), and {value} is not")
    })
}

/// Checks that the value of a key is whole blocks of the type that another names.
pub(crate) fn require_blocks(case: &Case, key: &str, type_key: &str) -> Result<(), CaseError> {
    let dtype = case.dtype(type_key);
    require_multiple(case, key, dtype.block_len(), &format!("the block size of {dtype}"))
}
