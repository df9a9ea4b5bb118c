//! The cases of `flash_attn`. Backends choose a kernel by types, head size, queries, head ratio and whether the
//! context is a multiple of 256, so those are crossed with one another and with each option.

use crate::{DType, Keys, Suite, keys, suite::cycle};

/// With two KV heads, `h / ratio` and `h mod kv_heads` name different ones.
fn head_ratios() -> [Keys; 7] {
    [
        keys![heads = 4, kv_heads = 2],
        keys![heads = 2],
        keys![heads = 6, kv_heads = 2],
        keys![heads = 8, kv_heads = 1],
        keys![heads = 12, kv_heads = 2],
        keys![heads = 8, kv_heads = 2],
        keys![heads = 16, kv_heads = 2],
    ]
}

/// How llama.cpp calls the op.
pub(crate) fn as_in_models() -> Keys {
    keys![prec = "f32", view_q = "swap12", view_kv = "cache"]
}

pub(super) fn keys(suite: Suite) -> Vec<Keys> {
    let mut keys: Vec<Keys> = [
        keys![d = 128, heads = 4, n = 1, kv = 256],
        keys![d = 128, heads = 4, n = 65, kv = 256],
        keys![
            d = 256,
            heads = 6,
            kv_heads = 2,
            n = 9,
            kv = 113,
            prec = "f32",
            view_q = "swap12",
            view_kv = "cache",
            data = "exact"
        ],
        keys![
            type_k = DType::Q8_0,
            type_v = DType::Q8_0,
            d = 64,
            heads = 4,
            kv_heads = 2,
            n = 3,
            kv = 256,
            data = "peaked"
        ],
        keys![type_k = DType::Q4_0, type_v = DType::Q4_0, d = 128, heads = 2, n = 17, kv = 256, data = "exact"],
    ]
    .into();
    if suite >= Suite::Standard {
        let pairs = DType::CACHE.into_iter().flat_map(|k| DType::CACHE.map(|v| (k, v)));
        keys.extend(pairs.enumerate().flat_map(|(turn, pair)| pair_keys(pair, turn)));
        keys.extend(other_pair_keys());
        keys.extend(size_keys());
        keys.extend(option_keys());
        keys.extend(context_keys());
    }
    keys
}

pub(super) fn foreign(dtype: DType) -> Vec<Keys> {
    let mixed = DType::CACHE.into_iter().flat_map(|other| [(dtype, other), (other, dtype)]);
    [(dtype, dtype)].into_iter().chain(mixed).enumerate().flat_map(|(turn, pair)| pair_keys(pair, turn)).collect()
}

/// One pair of types at each usual head size, for one query and for several.
fn pair_keys((k, v): (DType, DType), mut turn: usize) -> Vec<Keys> {
    let mut keys = Vec::new();
    for d in [64, 128, 256].into_iter().filter(|d| d % k.block_len() + d % v.block_len() == 0) {
        for n in [1, cycle(&[2, 9, 3, 17], turn), 64].into_iter().take(if k == v { 3 } else { 2 }) {
            turn += 1;
            let (heads, data) = (cycle(&head_ratios()[..4], turn), cycle(&["exact", "normal", "peaked"], turn));
            keys.push(keys![type_k = k, type_v = v, d, ..heads, n, kv = 256, ..as_in_models(), data]);
        }
    }
    if k == v {
        // With one key in view the output is that key's value, decoded.
        let d = 128usize.next_multiple_of(k.block_len());
        keys.push(keys![type_k = k, type_v = v, d, heads = 2, n = 33, kv = 65, window = 1, data = "exact"]);
        keys.push(keys![type_k = k, type_v = v, d, heads = 4, kv_heads = 2, n = 1, kv = 1000, data = "exact"]);
    }
    keys
}

/// llama.cpp offers no other cache types, but a backend may accept them: one small case for each such pair.
fn other_pair_keys() -> impl Iterator<Item = Keys> {
    let pairs = DType::WEIGHTS.into_iter().flat_map(|k| DType::WEIGHTS.map(|v| (k, v)));
    let others = pairs.filter(|(k, v)| !(DType::CACHE.contains(k) && DType::CACHE.contains(v)));
    others.enumerate().map(|(turn, (k, v))| {
        keys![
            type_k = k,
            type_v = v,
            d = 256,
            heads = 2,
            kv_heads = 1,
            n = cycle(&[1, 2, 3], turn),
            kv = 17,
            data = "exact"
        ]
    })
}

/// Head sizes and query counts, against contexts with every tail.
fn size_keys() -> Vec<Keys> {
    let sizes = [
        keys![d = 64],
        keys![d = 72],
        keys![d = 80],
        keys![d = 96],
        keys![d = 128],
        keys![d = 192, d_v = 128],
        keys![d = 256],
        keys![d = 512],
        keys![d = 576, d_v = 512],
    ];
    const CONTEXTS: [usize; 11] = [256, 1, 31, 512, 65, 127, 257, 768, 33, 513, 1024];
    let mut keys = Vec::new();
    for (index, size) in sizes.iter().enumerate() {
        for (step, n) in [1, 2, 4, 7, 8, 9, 16, 17, 32, 33, 63, 64, 65, 129].into_iter().enumerate() {
            let turn = 3 * index + step;
            // The largest heads belong to latent attention, which has one KV head for many.
            let heads = match (index, n) {
                (7.., ..=17) => keys![heads = 16, kv_heads = 1],
                (_, 32..) => cycle(&head_ratios()[..3], turn),
                _ => cycle(&head_ratios(), turn),
            };
            let kv = cycle(&CONTEXTS, turn);
            let rest = cycle(
                &[
                    keys![data = "exact"],
                    keys![prec = "f32", data = "normal"],
                    keys![prec = "f32", data = "exact"],
                    keys![data = "peaked"],
                    keys![data = "outliers"],
                ],
                turn,
            );
            keys.push(keys![..size, ..heads, n, kv, ..rest]);
        }
    }
    keys.extend([1, 5].map(|n| keys![d = 128, heads = 24, kv_heads = 2, n, kv = 256, ..as_in_models()]));
    keys.push(keys![d = 64, heads = 1, n = 8400, kv = 64, mask = "none", data = "normal"]);
    keys
}

/// Each option on the kernels for one query, a few and many, with contexts that are split between threads and not.
fn option_keys() -> Vec<Keys> {
    let options = [
        keys![mask = "none"],
        keys![mask = "random"],
        keys![mask = "blank"],
        keys![window = 40],
        keys![sinks = "yes"],
        keys![sinks = "yes", mask = "blank"],
        keys![sinks = "yes", window = 128, softcap = 30],
        keys![softcap = 2],
        keys![alibi = 8],
        keys![alibi = 8, mask = "random"],
        keys![seqs = 3],
        keys![seqs = 2, mask = "random", view_q = "swap12", view_kv = "cache"],
        keys![view_q = "pad0", view_kv = "pad0"],
        keys![view_kv = "pad1", threads = 1],
        keys![view_kv = "swap12", threads = 3],
    ];
    let mut keys = Vec::new();
    for (index, option) in options.iter().enumerate() {
        for (step, (n, kv)) in [(1, 1024), (1, 113), (4, 512), (33, 200), (65, 512)].into_iter().enumerate() {
            let turn = index + step;
            let types = cycle(
                &[
                    keys![type_k = DType::F16, type_v = DType::F16],
                    keys![type_k = DType::F16, type_v = DType::F16],
                    keys![type_k = DType::Q8_0, type_v = DType::Q8_0],
                ],
                turn,
            );
            let (d, heads) =
                (cycle(&[128, 64, 128, 256], turn), cycle(&head_ratios()[..if n > 4 { 3 } else { 7 }], turn));
            let rest = cycle(
                &[
                    keys![prec = "f32", data = "normal"],
                    keys![data = "exact"],
                    keys![prec = "f32", data = "exact"],
                    keys![data = "normal"],
                ],
                index + 3 * step,
            );
            keys.push(keys![..types, d, ..heads, n, kv, ..option, ..rest]);
        }
    }
    keys
}

/// Long contexts, and attention so flat that sums of values grow with them.
fn context_keys() -> Vec<Keys> {
    let mut keys = Vec::new();
    for prec in ["default", "f32"] {
        for n in [1, 64] {
            keys.push(keys![d = 64, heads = 1, n, kv = 8192, prec, threads = 1, data = "flat"]);
            keys.push(keys![d = 64, heads = 2, n, kv = 512, prec, mag = 10, data = "flat"]);
        }
    }
    keys.extend(
        [
            keys![d = 128, heads = 4, kv_heads = 2, n = 3, kv = 8192, data = "peaked"],
            keys![d = 128, heads = 8, kv_heads = 1, n = 1, kv = 8192, data = "normal"],
            keys![d = 64, heads = 2, kv_heads = 1, n = 9, kv = 32769, data = "exact"],
            keys![
                type_k = DType::Q8_0,
                type_v = DType::Q8_0,
                d = 256,
                heads = 8,
                kv_heads = 1,
                n = 1,
                kv = 65792,
                data = "exact"
            ],
            keys![
                type_k = DType::Q8_0,
                type_v = DType::Q8_0,
                d = 64,
                heads = 2,
                kv_heads = 1,
                n = 2,
                kv = 262144,
                data = "normal"
            ],
            keys![d = 64, heads = 2, kv_heads = 1, n = 1, kv = 262144, data = "exact"],
        ]
        .map(|keys| keys![..keys, ..as_in_models()]),
    );
    keys
}
