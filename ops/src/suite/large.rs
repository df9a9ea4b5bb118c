//! The layers of real models at their real sizes, and tensors whose offsets pass 2^31 and 2^32.

use super::cycle;
use crate::{DType, Keys, Op, View, keys};

struct Model {
    hidden: usize,
    heads: usize,
    kv_heads: usize,
    delta_heads: usize,
    /// With the number that each token uses.
    experts: Option<(usize, usize)>,
    ff: usize,
    vocabulary: usize,
}

/// Qwen3.5 and 3.6 35B-A3B, Qwen3.6 27B, Qwen3.5 397B-A17B, and Qwen3-Next. All have attention heads of 256 with 64
/// rotary dimensions, and 16 DeltaNet key heads of 128.
const MODELS: [Model; 4] = [
    Model {
        hidden: 2048,
        heads: 16,
        kv_heads: 2,
        delta_heads: 32,
        experts: Some((256, 8)),
        ff: 512,
        vocabulary: 248320,
    },
    Model { hidden: 5120, heads: 24, kv_heads: 4, delta_heads: 48, experts: None, ff: 17408, vocabulary: 248320 },
    Model {
        hidden: 4096,
        heads: 32,
        kv_heads: 2,
        delta_heads: 64,
        experts: Some((512, 10)),
        ff: 1024,
        vocabulary: 248320,
    },
    Model {
        hidden: 2048,
        heads: 16,
        kv_heads: 2,
        delta_heads: 32,
        experts: Some((512, 10)),
        ff: 512,
        vocabulary: 151936,
    },
];

/// A model's calls of an op with `n` tokens. `dtype` is that of its weights.
fn layer_keys(op: Op, model: &Model, n: usize, dtype: DType) -> Vec<Keys> {
    let Model { hidden, heads, kv_heads, delta_heads, experts, ff, vocabulary } = *model;
    let channels = 128 * (2 * 16 + delta_heads);
    let routed = experts.map(|(experts, used)| keys![experts, used]);
    match op {
        Op::MulMat => {
            // Gated queries, keys, attention's output; DeltaNet's input and output; the dense or the shared FFN.
            let (queries, values) = (256 * heads, 128 * delta_heads);
            let attention = [(2 * queries, hidden), (256 * kv_heads, hidden), (hidden, queries)];
            let shapes =
                attention.into_iter().chain([(channels, hidden), (hidden, values), (ff, hidden), (hidden, ff)]);
            let logits = (n == 1).then(|| keys![r#type = DType::Q6_K, m = vocabulary, k = hidden]);
            shapes.map(|(m, k)| keys![r#type = dtype, m, k, data = "outliers"]).chain(logits).collect()
        }
        Op::MulMatId => {
            let shapes = [keys![m = ff, k = hidden], keys![m = hidden, k = ff, x = "each"]];
            routed
                .iter()
                .flat_map(|routed| shapes.iter().map(move |shape| keys![r#type = dtype, ..shape, ..routed]))
                .collect()
        }
        Op::FlashAttn => {
            let shape = keys![d = 256, heads, kv_heads, prec = "f32", view_q = "swap12", view_kv = "cache"];
            let contexts = if n == 1 {
                [keys![kv = 32768], keys![type_k = DType::Q8_0, type_v = DType::Q8_0, kv = 262144]]
            } else {
                [keys![kv = 512], keys![type_k = DType::Q8_0, type_v = DType::Q8_0, kv = 4096]]
            };
            contexts.map(|context| keys![..shape, ..context]).into()
        }
        Op::MoeRoute => routed.into_iter().collect(),
        Op::MoeFfn => {
            routed.iter().map(|routed| keys![r#type = dtype, k = hidden, ff, ..routed]).filter(|_| n == 1).collect()
        }
        Op::Gdn => vec![keys![d = 128, heads = delta_heads, kv_heads = 16, view_v = "pad1"]],
        Op::SsmConv => vec![keys![d = channels, fuse = "silu"]],
        Op::RmsNorm => vec![keys![d = hidden, fuse = "mul", data = "outliers"], keys![d = 256, heads, fuse = "mul"]],
        Op::L2Norm => vec![keys![d = 128, heads = 16]],
        Op::Rope => vec![keys![d = 256, dims = 64, heads, mode = "imrope", pos = 261000, base = 10000000]],
        Op::Glu => vec![keys![d = ff * experts.map_or(1, |(_, used)| used)]],
        Op::GetRows => vec![keys![r#type = dtype, m = vocabulary, k = hidden]],
        Op::SetRows => vec![keys![r#type = DType::Q8_0, d = 256 * kv_heads, kv = 8192]],
        Op::SoftMax => (n == 1).then(|| keys![kv = vocabulary]).into_iter().collect(),
        Op::Copy => vec![keys![k = hidden, path = "to", peer = 1, mode = "async"]],
        _ => Vec::new(),
    }
}

/// A case whose largest tensor is a little over `gibibytes`. Gaps and unused rows keep the work small where they can.
fn offset_keys(op: Op, gibibytes: usize) -> Vec<Keys> {
    // How many things of this many bytes that takes.
    let count = |bytes: usize| (gibibytes << 30) / bytes + 3;
    let rows = count(16384);
    match op {
        Op::MulMat => vec![
            keys![r#type = DType::Q8_0, m = count(8704), n = 1, k = 8192],
            keys![r#type = DType::F16, m = 8, n = count(16384 * 127), k = 4096, batch = 64, view_x = "pad1"],
            keys![r#type = DType::Q4_0, m = 32768, n = count(4 * 32768), k = 32],
        ],
        Op::MulMatId => vec![keys![
            r#type = DType::F16,
            m = 2048,
            n = 9,
            k = 2048,
            experts = count(8 << 20),
            used = 2,
            routing = "same"
        ]],
        Op::FlashAttn => vec![
            keys![
                d = 256,
                heads = 8,
                n = 1,
                kv = count(512 * 15).next_multiple_of(256),
                view_kv = "pad1",
                data = "exact"
            ],
            // The mask of a long prompt in a full context.
            keys![d = 64, heads = 1, n = count(2 * 262144), kv = 262144, window = 4096, data = "exact"],
        ],
        Op::GetRows => {
            vec![
                keys![r#type = DType::F32, m = rows, n = 33, k = 4096],
                keys![r#type = DType::Q8_0, m = count(4352), n = 33, k = 4096],
            ]
        }
        Op::SetRows => vec![keys![r#type = DType::F32, d = 4096, n = 33, kv = rows]],
        Op::SsmScan => vec![keys![mamba = 2, d = 128, heads = 32, n = 2, seqs = 2, slots = count(1 << 20)]],
        Op::Gdn => vec![keys![d = 128, heads = 32, kv_heads = 16, n = count(32768), view_v = "pad1"]],
        Op::RmsNorm | Op::L2Norm => vec![keys![d = 4096, heads = 64, n = count(128 * 16384), view = "pad1"]],
        Op::Rope => vec![keys![d = 256, dims = 64, heads = 16, n = count(32768), view = "pad1"]],
        Op::SoftMax => vec![keys![n = rows, kv = 4096]],
        Op::Glu => vec![keys![d = 2048, n = rows, split = "no"]],
        Op::SsmConv => vec![keys![d = 4096, n = rows]],
        Op::Copy => vec![keys![n = rows, k = 4096, path = "to"]],
        // The large tensors of the MoE ops are those of `mul_mat_id`.
        _ => Vec::new(),
    }
}

/// Views whose last rows begin past 2^31 elements. Their gaps are never written, so they cost a CPU little.
pub(super) fn far_keys(op: Op) -> Vec<Keys> {
    let far = |rows: usize| View::with_gaps([(1usize << 31).div_ceil(rows - 2).next_multiple_of(256), 0, 0]);
    let (n, view) = (33, far(33));
    match op {
        Op::MulMat => [1, n]
            .into_iter()
            .map(|n| keys![r#type = DType::F16, m = 33, n, view_w = view])
            .chain([keys![r#type = DType::F16, n, view_x = view], keys![r#type = DType::Q8_0, n, view_x = view]])
            .collect(),
        Op::MulMatId => vec![keys![r#type = DType::Q8_0, n, view_x = view]],
        Op::FlashAttn => vec![keys![heads = 1, n, view_q = view], keys![heads = 1, n = 1, kv = 256, view_k = far(256)]],
        Op::RmsNorm | Op::L2Norm | Op::Glu => vec![keys![n, view]],
        Op::Rope => vec![keys![heads = 1, n, view]],
        Op::GetRows => vec![keys![r#type = DType::F16, m = 33, n = 65, view]],
        _ => Vec::new(),
    }
}

pub(super) fn keys(op: Op) -> Vec<Keys> {
    let mut keys = Vec::new();
    for (index, model) in MODELS.iter().enumerate() {
        for n in [1, 512] {
            // The types of the reports that these models appear in.
            let dtype = cycle(&[DType::Q5_K, DType::Q4_K, DType::MXFP4, DType::IQ3_XXS], index);
            keys.extend(layer_keys(op, model, n, dtype).into_iter().map(|own| keys![..own, n]));
        }
    }
    keys.extend([2, 4].into_iter().flat_map(|gibibytes| offset_keys(op, gibibytes)));
    // Something small, to show what the large ones left behind.
    keys.push(keys![n = 6]);
    keys
}
