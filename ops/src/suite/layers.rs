//! Revision 2: the kernels that GPU backends keep for the layers of real models.
//!
//! A GPU backend compiles one kernel for each type, tile width, head size and head ratio, and others again for rows that
//! come in whole tiles. Small ragged cases reach few of those. These are the smallest cases that reach each.

use super::cycle;
use crate::{DType, Op};

/// The types of most files that people run.
const USUAL: [DType; 8] =
    [DType::Q4_0, DType::Q5_0, DType::Q8_0, DType::Q4_K, DType::Q5_K, DType::Q6_K, DType::IQ4_XS, DType::MXFP4];
const HALVES: [DType; 2] = [DType::F16, DType::BF16];

/// How llama.cpp calls attention.
const AS_IN_MODELS: &str = "prec=f32,view_q=swap12,view_kv=cache";

fn quantized() -> impl Iterator<Item = DType> {
    DType::WEIGHTS.into_iter().filter(|dtype| dtype.is_quantized())
}

/// Decoding, a prompt, and decoding again on the same weights.
fn history(shape: &str) -> [String; 3] {
    ["n=1", "n=33", "n=1,mag=1"].map(|turn| format!("{shape},{turn}"))
}

/// Quantized products take 128 rows and up to 128 tokens at a time, with a kernel for each multiple of 8 tokens.
fn tile_keys() -> Vec<String> {
    let mut keys = Vec::new();
    for (index, dtype) in quantized().enumerate() {
        let is_usual = USUAL.contains(&dtype);
        // Past 48, only cards without tensor cores have the odd multiples.
        let widths = (16..=128).step_by(8).filter(|width| is_usual || *width < 48 || width % 16 == 0);
        for (step, width) in widths.enumerate() {
            let n = width - cycle(&[0, 1, 7], index + step);
            // Two tiles along k are split between blocks, and added up by another kernel.
            let k = if width <= 48 { 512 } else { 256 };
            keys.push(format!("type={dtype},m=128,n={n},k={k},data=exact"));
        }
        // Some models have half a tile left over, which takes kernels that check bounds. Older cases have the other widths.
        keys.extend([41, 49, 81, 97].map(|n| format!("type={dtype},m=16,n={n},k=256,data=exact")));
    }
    keys
}

/// Float products of up to 16 tokens have a kernel for each count of them and each size of block, which follows from k.
fn float_keys() -> Vec<String> {
    let mut keys: Vec<String> = (1..=16).map(|n| format!("type=f32,m=32,n={n},k=512,data=exact")).collect();
    for dtype in HALVES {
        for (turn, k) in [256, 512, 640, 768, 896, 1024].into_iter().enumerate() {
            let data = |n| cycle(&["normal", "exact", "normal"], n + turn);
            keys.extend((2..=16).map(|n| format!("type={dtype},m=32,n={n},k={k},data={}", data(n))));
        }
        for k in [256, 320, 384, 512] {
            keys.extend(["none", "bias"].map(|fuse| format!("type={dtype},m=16,n=1,k={k},fuse={fuse},data=exact")));
        }
    }
    // Attention without its own kernel, on an f16 cache.
    for (k, prec) in [(64, "f32"), (128, "f32"), (256, "f32"), (256, "default")] {
        keys.extend([1, 2, 4, 8].map(|n| format!("type=f16,m=64,n={n},k={k},broadcast=2,prec={prec}")));
    }
    keys
}

fn expert_keys() -> Vec<String> {
    let mut keys = Vec::new();
    for (turn, dtype) in quantized().enumerate() {
        let used = cycle(&[4, 6, 8, 10], turn);
        keys.push(format!("type={dtype},m=128,n={},k=256,experts=12,used={used}", cycle(&[8, 2, 5], turn)));
        // Each token brings other experts to the same memory on the device, which may remember how it laid out the last.
        keys.push(format!("type={dtype},m=16,n=1,k=256,place=host"));
    }
    for (dtype, k) in HALVES.into_iter().flat_map(|dtype| [512, 768, 1024].map(|k| (dtype, k))) {
        keys.extend((2..=17).map(|n| format!("type={dtype},m=32,n={n},k={k},experts=2,used=1")));
    }
    for (turn, dtype) in USUAL.into_iter().enumerate() {
        keys.push(format!("type={dtype},m=64,n=8,k=256,experts=8,used=4,x=each"));
        keys.push(format!("type={dtype},m=128,n=128,k=256,experts=8,used={},routing=skewed", cycle(&[2, 4], turn)));
    }
    keys
}

/// Head sizes of keys and values, each with the counts of query heads that models give one KV head.
const HEADS: [(&str, &[usize]); 12] = [
    ("d=40", &[1, 2]),
    ("d=64", &[1, 2, 4, 8]),
    ("d=72", &[1, 2]),
    ("d=80", &[1, 4]),
    ("d=96", &[1, 4]),
    ("d=112", &[1, 2, 8]),
    ("d=128", &[1, 2, 4, 8]),
    ("d=192,d_v=128", &[8, 16]),
    ("d=256", &[1, 2, 4, 8]),
    ("d=320,d_v=256,v=keys", &[32]),
    ("d=512", &[4, 8]),
    ("d=576,d_v=512,v=keys", &[4, 16, 20]),
];

/// Attention takes the heads that share a KV head together, with a kernel for each power of two of such queries.
fn attention_keys() -> Vec<String> {
    let mut keys = Vec::new();
    let capped: [(&str, &[usize]); 2] = [("d=128,softcap=50", &[2]), ("d=256,softcap=50", &[2])];
    for (size, ratios) in HEADS.into_iter().chain(capped) {
        for &ratio in ratios {
            for (step, queries) in [2, 4, 8, 16, 32, 64, 128].into_iter().enumerate() {
                let (n, data) = (queries / ratio, cycle(&["exact", "normal", "peaked"], step + ratio));
                if (1..=64).contains(&n) {
                    keys.push(format!("{size},heads={ratio},kv_heads=1,n={n},kv=256,{AS_IN_MODELS},data={data}"));
                }
            }
            keys.push(format!("{size},heads={},kv_heads=2,n=1,kv=512,{AS_IN_MODELS}", 2 * ratio));
        }
    }
    // Decoding has kernels for each type of cache, and others for a long context.
    for size in ["d=64", "d=128", "d=256", "d=256,softcap=50"] {
        for (dtype, n) in [(DType::Q8_0, 1), (DType::Q8_0, 2), (DType::Q4_0, 1), (DType::Q4_0, 2)] {
            keys.push(format!("type_k={dtype},type_v={dtype},{size},heads=2,kv_heads=1,n={n},kv=256,{AS_IN_MODELS}"));
        }
    }
    keys.extend([64, 128, 256].map(|d| format!("d={d},heads=8,kv_heads=1,n=1,kv=8192,{AS_IN_MODELS},data=exact")));
    // A server has several sequences in a batch, and long contexts with many queries go to a matrix library.
    for (types, d) in [("type_k=f16,type_v=f16", 64), ("type_k=f16,type_v=f16", 256), ("type_k=q8_0,type_v=q8_0", 128)]
    {
        keys.extend([1, 32].map(|n| format!("{types},d={d},heads=2,kv_heads=1,n={n},kv=1024,seqs=3,{AS_IN_MODELS}")));
    }
    keys.push("d=128,heads=4,kv_heads=2,n=33,kv=1024,seqs=2".to_owned());
    keys
}

fn scan_keys() -> Vec<String> {
    // The grid's limit, at a head size that GPUs have.
    let mut keys = vec!["d=16,heads=1,seqs=65536".to_owned()];
    // A native `exp` is coarse, and without decay none is allowed for.
    for (d, n) in [(128, 1), (128, 9), (64, 65), (32, 300)] {
        keys.extend(["scalar", "channel"].map(|gate| format!("d={d},heads=4,kv_heads=2,n={n},gate={gate},decay=none")));
    }
    keys
}

pub(super) fn keys(op: Op) -> Vec<String> {
    match op {
        Op::MulMat => [tile_keys(), float_keys(), history("type=q4_K,m=256,k=512").into()].concat(),
        Op::MulMatId => [expert_keys(), history("type=q4_K,m=128,k=256,experts=3,used=2").into()].concat(),
        Op::FlashAttn => attention_keys(),
        Op::Gdn => scan_keys(),
        _ => Vec::new(),
    }
}
