//! Revision 2: the kernels that GPU backends keep for the layers of real models.
//!
//! A GPU backend compiles one kernel for each type, tile width, head size and head ratio, and others again for rows that
//! come in whole tiles. Small ragged cases reach few of those. These are the smallest cases that reach each.

use super::cycle;
use crate::{DType, Keys, Op, flash_attn::as_in_models, keys};

/// The types of most files that people run.
const USUAL: [DType; 8] =
    [DType::Q4_0, DType::Q5_0, DType::Q8_0, DType::Q4_K, DType::Q5_K, DType::Q6_K, DType::IQ4_XS, DType::MXFP4];
const HALVES: [DType; 2] = [DType::F16, DType::BF16];

fn quantized() -> impl Iterator<Item = DType> {
    DType::WEIGHTS.into_iter().filter(|dtype| dtype.is_quantized())
}

/// Decoding, a prompt, and decoding again on the same weights.
fn history(shape: Keys) -> [Keys; 3] {
    [keys![n = 1], keys![n = 33], keys![n = 1, mag = 1]].map(|turn| keys![..shape, ..turn])
}

/// Quantized products take 128 rows and up to 128 tokens at a time, with a kernel for each multiple of 8 tokens.
fn tile_keys() -> Vec<Keys> {
    let mut keys = Vec::new();
    for (index, dtype) in quantized().enumerate() {
        let is_usual = USUAL.contains(&dtype);
        // Past 48, only cards without tensor cores have the odd multiples.
        let widths = (16..=128).step_by(8).filter(|width| is_usual || *width < 48 || width % 16 == 0);
        for (step, width) in widths.enumerate() {
            let n = width - cycle(&[0, 1, 7], index + step);
            // Two tiles along k are split between blocks, and added up by another kernel.
            let k = if width <= 48 { 512 } else { 256 };
            keys.push(keys![r#type = dtype, m = 128, n, k, data = "exact"]);
        }
        // Some models have half a tile left over, which takes kernels that check bounds. Older cases have the other widths.
        keys.extend([41, 49, 81, 97].map(|n| keys![r#type = dtype, m = 16, n, k = 256, data = "exact"]));
    }
    keys
}

/// Float products of up to 16 tokens have a kernel for each count of them and each size of block, which follows from k.
fn float_keys() -> Vec<Keys> {
    let mut keys: Vec<Keys> =
        (1..=16).map(|n| keys![r#type = DType::F32, m = 32, n, k = 512, data = "exact"]).collect();
    for dtype in HALVES {
        for (turn, k) in [256, 512, 640, 768, 896, 1024].into_iter().enumerate() {
            let data = |n| cycle(&["normal", "exact", "normal"], n + turn);
            keys.extend((2..=16).map(|n| keys![r#type = dtype, m = 32, n, k, data = data(n)]));
        }
        for k in [256, 320, 384, 512] {
            keys.extend(["none", "bias"].map(|fuse| keys![r#type = dtype, m = 16, n = 1, k, fuse, data = "exact"]));
        }
    }
    // Attention without its own kernel, on an f16 cache.
    for (k, prec) in [(64, "f32"), (128, "f32"), (256, "f32"), (256, "default")] {
        keys.extend([1, 2, 4, 8].map(|n| keys![r#type = DType::F16, m = 64, n, k, broadcast = 2, prec]));
    }
    keys
}

fn expert_keys() -> Vec<Keys> {
    let mut keys = Vec::new();
    for (turn, dtype) in quantized().enumerate() {
        let used = cycle(&[4, 6, 8, 10], turn);
        keys.push(keys![r#type = dtype, m = 128, n = cycle(&[8, 2, 5], turn), k = 256, experts = 12, used]);
        // Each token brings other experts to the same memory on the device, which may remember how it laid out the last.
        keys.push(keys![r#type = dtype, m = 16, n = 1, k = 256, place = "host"]);
    }
    for (dtype, k) in HALVES.into_iter().flat_map(|dtype| [512, 768, 1024].map(|k| (dtype, k))) {
        keys.extend((2..=17).map(|n| keys![r#type = dtype, m = 32, n, k, experts = 2, used = 1]));
    }
    for (turn, dtype) in USUAL.into_iter().enumerate() {
        keys.push(keys![r#type = dtype, m = 64, n = 8, k = 256, experts = 8, used = 4, x = "each"]);
        keys.push(keys![
            r#type = dtype,
            m = 128,
            n = 128,
            k = 256,
            experts = 8,
            used = cycle(&[2, 4], turn),
            routing = "skewed"
        ]);
    }
    keys
}

/// Head sizes of keys and values, each with the counts of query heads that models give one KV head.
fn head_sizes() -> [(Keys, &'static [usize]); 12] {
    [
        (keys![d = 40], &[1, 2]),
        (keys![d = 64], &[1, 2, 4, 8]),
        (keys![d = 72], &[1, 2]),
        (keys![d = 80], &[1, 4]),
        (keys![d = 96], &[1, 4]),
        (keys![d = 112], &[1, 2, 8]),
        (keys![d = 128], &[1, 2, 4, 8]),
        (keys![d = 192, d_v = 128], &[8, 16]),
        (keys![d = 256], &[1, 2, 4, 8]),
        (keys![d = 320, d_v = 256, v = "keys"], &[32]),
        (keys![d = 512], &[4, 8]),
        (keys![d = 576, d_v = 512, v = "keys"], &[4, 16, 20]),
    ]
}

/// Attention takes the heads that share a KV head together, with a kernel for each power of two of such queries.
fn attention_keys() -> Vec<Keys> {
    let mut keys = Vec::new();
    let capped: [(Keys, &[usize]); 2] = [(keys![d = 128, softcap = 50], &[2]), (keys![d = 256, softcap = 50], &[2])];
    for (size, ratios) in head_sizes().into_iter().chain(capped) {
        for &ratio in ratios {
            for (step, queries) in [2, 4, 8, 16, 32, 64, 128].into_iter().enumerate() {
                let (n, data) = (queries / ratio, cycle(&["exact", "normal", "peaked"], step + ratio));
                if (1..=64).contains(&n) {
                    keys.push(keys![..size, heads = ratio, kv_heads = 1, n, kv = 256, ..as_in_models(), data]);
                }
            }
            keys.push(keys![..size, heads = 2 * ratio, kv_heads = 2, n = 1, kv = 512, ..as_in_models()]);
        }
    }
    // Decoding has kernels for each type of cache, and others for a long context.
    for size in [keys![d = 64], keys![d = 128], keys![d = 256], keys![d = 256, softcap = 50]] {
        for (dtype, n) in [(DType::Q8_0, 1), (DType::Q8_0, 2), (DType::Q4_0, 1), (DType::Q4_0, 2)] {
            keys.push(keys![
                type_k = dtype,
                type_v = dtype,
                ..size,
                heads = 2,
                kv_heads = 1,
                n,
                kv = 256,
                ..as_in_models()
            ]);
        }
    }
    keys.extend(
        [64, 128, 256].map(|d| keys![d, heads = 8, kv_heads = 1, n = 1, kv = 8192, ..as_in_models(), data = "exact"]),
    );
    // A server has several sequences in a batch, and long contexts with many queries go to a matrix library.
    for (types, d) in [
        (keys![type_k = DType::F16, type_v = DType::F16], 64),
        (keys![type_k = DType::F16, type_v = DType::F16], 256),
        (keys![type_k = DType::Q8_0, type_v = DType::Q8_0], 128),
    ] {
        keys.extend(
            [1, 32].map(|n| keys![..types, d, heads = 2, kv_heads = 1, n, kv = 1024, seqs = 3, ..as_in_models()]),
        );
    }
    keys.push(keys![d = 128, heads = 4, kv_heads = 2, n = 33, kv = 1024, seqs = 2]);
    keys
}

fn scan_keys() -> Vec<Keys> {
    // The grid's limit, at a head size that GPUs have.
    let mut keys = vec![keys![d = 16, heads = 1, seqs = 65536]];
    // A native `exp` is coarse, and without decay none is allowed for.
    for (d, n) in [(128, 1), (128, 9), (64, 65), (32, 300)] {
        keys.extend(["scalar", "channel"].map(|gate| keys![d, heads = 4, kv_heads = 2, n, gate, decay = "none"]));
    }
    keys
}

pub(super) fn keys(op: Op) -> Vec<Keys> {
    match op {
        Op::MulMat => {
            [tile_keys(), float_keys(), history(keys![r#type = DType::Q4_K, m = 256, k = 512]).into()].concat()
        }
        Op::MulMatId => {
            [expert_keys(), history(keys![r#type = DType::Q4_K, m = 128, k = 256, experts = 3, used = 2]).into()]
                .concat()
        }
        Op::FlashAttn => attention_keys(),
        Op::Gdn => scan_keys(),
        _ => Vec::new(),
    }
}
