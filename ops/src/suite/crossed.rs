//! Tails, kernel switches, views, head ratios, fusions and degenerate data, crossed pairwise in each of the sixteen ops.
//!
//! The first choice of each factor goes with all the others.

use super::pairwise::pairwise;
use crate::{DType, Keys, Op, Setting, keys, layout::VIEWS};

/// The choices among which a case takes one.
type Factor = Vec<Keys>;

fn each(key: &'static str, values: impl IntoIterator<Item = impl Setting>) -> Factor {
    values.into_iter().map(|value| keys![].with(key, value)).collect()
}

fn views(key: &'static str) -> Factor {
    each(key, VIEWS)
}

fn threads() -> Factor {
    each("threads", [0, 1, 3])
}

/// Both sides of each token count at which a backend changes kernel.
fn tokens() -> Factor {
    each("n", [1, 2, 4, 8, 9, 16, 17, 32, 33, 64, 65])
}

/// With two KV heads, ratios of 3, 6 and 12 tell `h / ratio` from `h mod kv_heads` and from a shift.
fn ratios(key: &'static str) -> Factor {
    let grouped = [4, 6, 12, 24].map(|heads| keys![heads].with(key, 2));
    [keys![heads = 2]].into_iter().chain(grouped).collect()
}

fn norm_factors() -> Vec<Factor> {
    vec![
        each("d", [32, 31, 33, 127, 129, 255, 257, 1023, 1025]),
        each("n", [1, 2, 9, 33]),
        each("heads", [1, 3]),
        each("seqs", [1, 2]),
        views("view"),
        threads(),
        each("eps", [1e-6, 1e-12, 1e-1]),
        each("data", ["normal", "outliers", "spread"]),
    ]
}

fn factors(op: Op) -> Vec<Factor> {
    match op {
        Op::MulMat => vec![
            each("type", DType::WEIGHTS),
            each("n", [1, 2, 8, 9, 17, 33, 65]),
            each("m", [16, 15, 17, 31, 33, 63, 65]),
            each("k", [256, 768, 96, 160, 31, 257]),
            views("view_w"),
            views("view_x"),
            vec![
                keys![batch = 1],
                keys![batch = 2],
                keys![batch = 2, broadcast = 3],
                keys![outer = 2, broadcast = 6],
                keys![batch = 2, outer = 2, broadcast_outer = 3],
            ],
            each("prec", ["default", "f32"]),
            each("fuse", ["none", "bias", "bias_add"]),
            threads(),
            each("data", ["exact"]),
        ],
        Op::MulMatId => vec![
            each(
                "type",
                [
                    DType::F32,
                    DType::F16,
                    DType::Q8_0,
                    DType::Q4_0,
                    DType::Q4_K,
                    DType::Q6_K,
                    DType::IQ3_XXS,
                    DType::MXFP4,
                ],
            ),
            tokens(),
            each("m", [16, 15, 17, 33, 65]),
            each("k", [256, 768, 96, 33]),
            vec![
                keys![experts = 4, used = 2],
                keys![experts = 3, used = 3],
                keys![experts = 33, used = 1],
                keys![experts = 65, used = 6],
            ],
            each("x", ["shared", "each"]),
            each("routing", ["even", "skewed", "same"]),
            each("view_x", ["none", "pad0", "pad1"]),
            each("view_ids", ["pad0", "none"]),
            threads(),
            each("data", ["exact"]),
        ],
        Op::FlashAttn => vec![
            tokens(),
            each("kv", [256, 31, 33, 63, 65, 255, 257, 512]),
            vec![
                keys![type_k = DType::F16],
                keys![type_k = DType::Q8_0, type_v = DType::Q8_0],
                keys![type_k = DType::Q4_0, type_v = DType::Q4_0],
                keys![type_k = DType::BF16, type_v = DType::BF16],
            ],
            each("d", [64, 128, 256, 80]),
            ratios("kv_heads"),
            vec![
                keys![mask = "causal"],
                keys![mask = "none"],
                keys![mask = "random"],
                keys![mask = "blank"],
                keys![window = 33],
                keys![alibi = 8],
            ],
            each("sinks", ["no", "yes"]),
            each("softcap", [0, 10]),
            each("seqs", [1, 2]),
            each("prec", ["default", "f32"]),
            each("view_q", ["none", "swap12", "pad0"]),
            each("view_kv", ["none", "cache", "pad0", "pad1"]),
            threads(),
            each("data", ["exact", "normal", "peaked"]),
        ],
        Op::Gdn => vec![
            each("n", [2, 1, 8, 9, 17, 33, 63, 64, 65, 129]),
            each("d", [32, 16, 64]),
            ratios("kv_heads"),
            each("seqs", [1, 2]),
            vec![keys![parts = 1], keys![parts = 2], keys![snapshots = 3]],
            each("gate", ["scalar", "channel"]),
            each("decay", ["mixed", "slow", "fast"]),
            each("view_qk", ["none", "pad0", "pad1", "swap12", "window"]),
            each("view_v", ["none", "pad0", "pad1", "swap12", "window"]),
            threads(),
            each("data", ["normal", "exact", "outliers"]),
        ],
        Op::SsmScan => vec![
            each("n", [2, 1, 8, 9, 33, 127, 128, 129]),
            vec![keys![d = 128, channels = 4], keys![d = 256, channels = 4], keys![d = 128, channels = 16]],
            ratios("groups"),
            vec![keys![seqs = 1], keys![seqs = 2], keys![seqs = 2, slots = 5]],
            vec![keys![parts = 1], keys![parts = 2], keys![snapshots = 3]],
            each("decay", ["mixed", "slow", "fast"]),
            each("view", ["none", "pad1"]),
            threads(),
            each("data", ["normal", "outliers", "spread"]),
        ],
        Op::SsmConv => vec![
            each("n", [1, 2, 4, 31, 32, 33, 65]),
            each("d", [128, 384, 127, 129]),
            each("width", [4, 3, 9]),
            each("seqs", [1, 3]),
            each("fuse", ["none", "silu", "bias_silu"]),
            threads(),
            each("data", ["normal", "outliers"]),
        ],
        Op::MoeRoute => vec![
            each("experts", [32, 31, 33, 64, 255, 257, 512]),
            each("n", [1, 3, 4, 5, 33]),
            each("used", [1, 2, 8, 10]),
            each("gating", ["softmax", "sigmoid", "late_softmax", "sqrt_softplus"]),
            each("bias", ["no", "yes"]),
            each("norm", ["yes", "no"]),
            each("scale", [1.0, 2.5]),
            each("data", ["normal", "ties", "flat", "peaked", "tiny"]),
        ],
        Op::MoeFfn => vec![
            each("type", [DType::F32, DType::F16, DType::Q8_0, DType::MXFP4]),
            each("n", [1, 2, 8, 9, 33]),
            each("k", [64, 96]),
            each("ff", [32, 160]),
            vec![keys![experts = 4, used = 2], keys![experts = 33, used = 3], keys![experts = 8, used = 8]],
            each("gating", ["softmax", "sigmoid", "late_softmax"]),
            each("norm", ["yes", "no"]),
            each("routing", ["even", "skewed", "same"]),
            threads(),
        ],
        Op::RmsNorm => [norm_factors(), vec![each("fuse", ["none", "mul", "mul_add"])]].concat(),
        Op::L2Norm => norm_factors(),
        Op::SoftMax => vec![
            each("kv", [32, 31, 33, 255, 257, 1023, 1025]),
            each("n", [1, 2, 9]),
            each("heads", [1, 3, 12]),
            vec![
                keys![mask = "causal"],
                keys![mask = "none"],
                keys![mask = "random"],
                keys![window = 17],
                keys![alibi = 8],
            ],
            each("type_mask", [DType::F32, DType::F16]),
            each("sinks", ["no", "yes"]),
            each("seqs", [1, 2]),
            threads(),
            each("data", ["normal", "peaked", "shifted"]),
        ],
        Op::Rope => vec![
            vec![keys![d = 64], keys![d = 66], keys![d = 128, dims = 62], keys![d = 256, dims = 64], keys![d = 514]],
            each("mode", ["normal", "neox", "mrope", "imrope"]),
            each("type", [DType::F32, DType::F16]),
            each("n", [1, 2, 9, 33]),
            each("heads", [1, 3, 8]),
            each("seqs", [1, 2]),
            each("pos", [1, 0, 32767, 262100]),
            each("yarn", [1, 4]),
            each("factors", ["no", "yes"]),
            views("view"),
            threads(),
        ],
        Op::Glu => vec![
            each("kind", ["swiglu", "reglu", "swiglu_oai", "geglu", "geglu_erf", "geglu_quick"]),
            each("d", [32, 15, 17, 63, 65, 255, 257]),
            each("type", [DType::F32, DType::F16]),
            each("split", ["yes", "no", "swapped"]),
            each("n", [1, 2, 9]),
            each("seqs", [1, 2]),
            each("view", ["none", "pad0"]),
            threads(),
            each("data", ["normal", "spread"]),
        ],
        Op::GetRows => vec![
            each("type", [DType::F32, DType::F16, DType::BF16, DType::Q8_0, DType::Q4_0, DType::Q6_K]),
            each("k", [256, 768, 96, 31, 257]),
            each("n", [1, 2, 9, 33]),
            each("m", [1, 9]),
            each("batch", [1, 3]),
            each("view", ["none", "pad0", "pad1"]),
            each("view_ids", ["none", "pad0"]),
            threads(),
        ],
        Op::SetRows => vec![
            each("type", DType::CACHE),
            each("d", [32, 96, 288, 31, 257]),
            each("n", [1, 2, 9, 33]),
            each("kv", [33, 70]),
            each("seqs", [1, 3]),
            each("ids", ["i64", "i32"]),
            each("view", ["none", "pad0", "pad1"]),
            threads(),
            each("data", ["normal", "outliers", "spread"]),
        ],
        Op::Copy => vec![
            each("type", [DType::F32, DType::F16, DType::Q8_0, DType::MXFP4]),
            each("k", [32, 96, 1023, 1025]),
            each("n", [1, 3, 65]),
            vec![
                keys![path = "host"],
                keys![path = "from"],
                keys![path = "to"],
                keys![path = "from", peer = 1],
                keys![path = "to", peer = 1],
            ],
            each("mode", ["sync", "async"]),
        ],
        _ => Vec::new(),
    }
}

pub(super) fn keys(op: Op) -> Vec<Keys> {
    let joined = |choices: &[&Keys]| choices.iter().fold(keys![], |all, choice| all.and(choice));
    let factors = factors(op);
    let rows = pairwise(&factors, |row| op.case(&joined(row)).is_ok());
    rows.iter().map(|row| joined(row)).collect()
}
