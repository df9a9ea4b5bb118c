//! Index overflow and grid limits: each dimension past 2^16, and products of two, with the others as small as can be.

use super::cycle;
use crate::{DType, Keys, Op, keys};

/// Past the largest micro-batch in common use, where a scratch buffer that was sized for it ends.
const LONG_PROMPT: usize = 8400;

pub(super) fn keys(op: Op) -> Vec<Keys> {
    // Every type has kernels of its own. Short blocks make even longer prompts cheap.
    let prompts = |rest: Keys| -> Vec<Keys> {
        let keys = |(turn, dtype): (usize, DType)| {
            let k = dtype.block_len().max(32);
            let n = if k > 32 { LONG_PROMPT } else { cycle(&[16400, 33000], turn) };
            keys![r#type = dtype, k, n, ..rest]
        };
        DType::WEIGHTS.into_iter().enumerate().map(keys).collect()
    };
    let (by_type, listed): (Vec<Keys>, &[Keys]) = match op {
        Op::MulMat => (
            prompts(keys![m = 8]),
            &[
                keys![r#type = DType::F16, m = 4, n = 65537, k = 8],
                keys![r#type = DType::Q4_0, m = 8, n = 65537, k = 32],
                keys![r#type = DType::Q5_K, m = 8, n = 16400, k = 256],
                keys![r#type = DType::F16, m = 248320, n = 1, k = 16],
                keys![r#type = DType::Q8_0, m = 248320, n = 2, k = 32],
                keys![r#type = DType::Q4_0, m = 151937, n = 9, k = 32],
                keys![r#type = DType::Q6_K, m = 65537, n = 1, k = 256],
                keys![r#type = DType::F32, m = 2, n = 1, k = 65537],
                keys![r#type = DType::Q8_0, m = 2, n = 9, k = 65568, prec = "f32"],
                keys![r#type = DType::F16, m = 2, n = 1, k = 8, batch = 65537],
                keys![r#type = DType::F16, m = 1, n = 9, k = 8, outer = 257, broadcast = 257],
                keys![r#type = DType::Q8_0, m = 257, n = 257, k = 288, data = "exact"],
            ],
        ),
        Op::MulMatId => (
            prompts(keys![m = 8, experts = 2, used = 1]),
            &[
                // A kernel may search all ids for each tile of each expert, so its time can grow as n squared.
                keys![r#type = DType::F16, m = 4, n = 65537, k = 8, experts = 1, used = 1],
                keys![r#type = DType::Q8_0, m = 65537, n = 1, k = 32, experts = 2, used = 2],
                keys![r#type = DType::Q8_0, m = 257, n = 9, k = 32, experts = 257, used = 8],
                keys![r#type = DType::F16, m = 2, n = 2, k = 65544, experts = 2, used = 1],
                keys![r#type = DType::F16, m = 4, n = 9, k = 32, experts = 4096, used = 10],
            ],
        ),
        Op::FlashAttn => (
            Vec::new(),
            &[
                keys![d = 64, heads = 1, n = 16400, kv = 16],
                keys![type_k = DType::Q8_0, type_v = DType::Q8_0, d = 64, heads = 1, n = 8400, kv = 32],
                keys![d = 8, heads = 1, n = 65537, kv = 4, mask = "none"],
                keys![d = 8, heads = 65540, kv_heads = 2, n = 1, kv = 4],
                keys![d = 8, heads = 257, kv_heads = 1, n = 1, seqs = 257, kv = 4],
                keys![d = 64, heads = 1, n = 257, kv = 257, data = "exact"],
            ],
        ),
        Op::Gdn => (
            Vec::new(),
            &[
                keys![d = 16, heads = 1, n = 65537],
                keys![d = 2, heads = 65537, kv_heads = 1],
                keys![d = 2, heads = 257, seqs = 257],
            ],
        ),
        Op::SsmScan => (
            Vec::new(),
            &[
                keys![mamba = 2, d = 128, channels = 1, heads = 1, n = 16400],
                keys![mamba = 1, d = 2, heads = 1, n = 65537],
                keys![mamba = 1, d = 16, heads = 65664],
                keys![mamba = 1, d = 2, heads = 257, seqs = 257],
            ],
        ),
        Op::SsmConv => (
            Vec::new(),
            &[
                keys![d = 4, n = 65537],
                keys![d = 65664, n = 1],
                keys![d = 2, n = 1, seqs = 65537],
                keys![d = 384, n = 257, fuse = "silu"],
            ],
        ),
        Op::MoeRoute => (
            Vec::new(),
            &[
                keys![experts = 4096, used = 8, n = 17],
                keys![experts = 256, used = 8, n = 257, gating = "sigmoid", bias = "yes"],
            ],
        ),
        Op::MoeFfn => (
            Vec::new(),
            &[
                keys![r#type = DType::Q8_0, n = 8400, k = 32, ff = 32, experts = 2, used = 1],
                keys![r#type = DType::F16, n = 16400, k = 16, ff = 16, experts = 2, used = 1],
            ],
        ),
        Op::RmsNorm | Op::L2Norm => (
            Vec::new(),
            &[
                keys![d = 65537, n = 2],
                keys![d = 4, heads = 65537],
                keys![d = 4, seqs = 65537],
                keys![d = 4, heads = 257, n = 257],
            ],
        ),
        Op::SoftMax => (
            Vec::new(),
            &[
                keys![heads = 65537, kv = 4, mask = "causal"],
                keys![seqs = 65537, kv = 4],
                keys![heads = 257, n = 257, kv = 4, mask = "causal"],
            ],
        ),
        Op::Rope => (
            Vec::new(),
            &[
                keys![d = 4, heads = 1, n = 65537],
                keys![d = 4, heads = 65537],
                keys![d = 4, heads = 257, n = 257, mode = "neox"],
            ],
        ),
        Op::Glu => {
            (Vec::new(), &[keys![d = 65537, n = 2], keys![d = 4, seqs = 65537], keys![d = 257, n = 257, split = "no"]])
        }
        Op::GetRows => (
            Vec::new(),
            &[
                keys![r#type = DType::Q4_K, m = 9, n = 8400, k = 256],
                keys![r#type = DType::F16, m = 3, n = 2, k = 65537],
                keys![m = 3, n = 257, k = 2, batch = 257],
            ],
        ),
        Op::SetRows => (
            Vec::new(),
            &[
                keys![r#type = DType::Q8_0, d = 32, n = 8400, kv = 8400],
                keys![d = 65538, n = 2, kv = 3],
                keys![d = 2, n = 1, kv = 2, seqs = 65537],
                keys![d = 2, n = 257, kv = 257, seqs = 257],
            ],
        ),
        Op::Copy => (
            Vec::new(),
            &[
                keys![n = 65537, k = 3],
                keys![n = 65537, k = 3, path = "to", mode = "async"],
                keys![n = 65537, k = 3, path = "from", peer = 1],
            ],
        ),
        _ => return Vec::new(),
    };
    [&by_type, listed].concat()
}
