//! The cases of `flash_attn`. Backends choose a kernel by types, head size, queries, head ratio and whether the
//! context is a multiple of 256, so those are crossed with one another and with each option.

use crate::{DType, Suite, suite::cycle};

/// With two KV heads, `h / ratio` and `h mod kv_heads` name different ones.
const HEADS: [&str; 7] = [
    "heads=4,kv_heads=2",
    "heads=2",
    "heads=6,kv_heads=2",
    "heads=8,kv_heads=1",
    "heads=12,kv_heads=2",
    "heads=8,kv_heads=2",
    "heads=16,kv_heads=2",
];

/// How llama.cpp calls the op.
const AS_IN_MODELS: &str = "prec=f32,view_q=swap12,view_kv=cache";

pub(super) fn keys(suite: Suite) -> Vec<String> {
    let mut keys: Vec<String> = [
        "d=128,heads=4,n=1,kv=256",
        "d=128,heads=4,n=65,kv=256",
        "d=256,heads=6,kv_heads=2,n=9,kv=113,prec=f32,view_q=swap12,view_kv=cache,data=exact",
        "type_k=q8_0,type_v=q8_0,d=64,heads=4,kv_heads=2,n=3,kv=256,data=peaked",
        "type_k=q4_0,type_v=q4_0,d=128,heads=2,n=17,kv=256,data=exact",
    ]
    .map(str::to_owned)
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

pub(super) fn foreign(dtype: DType) -> Vec<String> {
    let mixed = DType::CACHE.into_iter().flat_map(|other| [(dtype, other), (other, dtype)]);
    [(dtype, dtype)].into_iter().chain(mixed).enumerate().flat_map(|(turn, pair)| pair_keys(pair, turn)).collect()
}

/// One pair of types at each usual head size, for one query and for several.
fn pair_keys((k, v): (DType, DType), mut turn: usize) -> Vec<String> {
    let mut keys = Vec::new();
    for d in [64, 128, 256].into_iter().filter(|d| d % k.block_len() + d % v.block_len() == 0) {
        for n in [1, cycle(&[2, 9, 3, 17], turn), 64].into_iter().take(if k == v { 3 } else { 2 }) {
            turn += 1;
            let (heads, data) = (cycle(&HEADS[..4], turn), cycle(&["exact", "normal", "peaked"], turn));
            keys.push(format!("type_k={k},type_v={v},d={d},{heads},n={n},kv=256,{AS_IN_MODELS},data={data}"));
        }
    }
    if k == v {
        // With one key in view the output is that key's value, decoded.
        let d = 128usize.next_multiple_of(k.block_len());
        keys.push(format!("type_k={k},type_v={v},d={d},heads=2,n=33,kv=65,window=1,data=exact"));
        keys.push(format!("type_k={k},type_v={v},d={d},heads=4,kv_heads=2,n=1,kv=1000,data=exact"));
    }
    keys
}

/// llama.cpp offers no other cache types, but a backend may accept them: one small case for each such pair.
fn other_pair_keys() -> impl Iterator<Item = String> {
    let pairs = DType::WEIGHTS.into_iter().flat_map(|k| DType::WEIGHTS.map(|v| (k, v)));
    let others = pairs.filter(|(k, v)| !(DType::CACHE.contains(k) && DType::CACHE.contains(v)));
    others.enumerate().map(|(turn, (k, v))| {
        format!("type_k={k},type_v={v},d=256,heads=2,kv_heads=1,n={},kv=17,data=exact", cycle(&[1, 2, 3], turn))
    })
}

/// Head sizes and query counts, against contexts with every tail.
fn size_keys() -> Vec<String> {
    const SIZES: [&str; 9] =
        ["d=64", "d=72", "d=80", "d=96", "d=128", "d=192,d_v=128", "d=256", "d=512", "d=576,d_v=512"];
    const CONTEXTS: [usize; 11] = [256, 1, 31, 512, 65, 127, 257, 768, 33, 513, 1024];
    let mut keys = Vec::new();
    for (index, size) in SIZES.iter().enumerate() {
        for (step, n) in [1, 2, 4, 7, 8, 9, 16, 17, 32, 33, 63, 64, 65, 129].into_iter().enumerate() {
            let turn = 3 * index + step;
            // The largest heads belong to latent attention, which has one KV head for many.
            let heads = match (index, n) {
                (7.., ..=17) => "heads=16,kv_heads=1",
                (_, 32..) => cycle(&HEADS[..3], turn),
                _ => cycle(&HEADS, turn),
            };
            let kv = cycle(&CONTEXTS, turn);
            let rest = cycle(
                &["data=exact", "prec=f32,data=normal", "prec=f32,data=exact", "data=peaked", "data=outliers"],
                turn,
            );
            keys.push(format!("{size},{heads},n={n},kv={kv},{rest}"));
        }
    }
    keys.extend([1, 5].map(|n| format!("d=128,heads=24,kv_heads=2,n={n},kv=256,{AS_IN_MODELS}")));
    keys.push("d=64,heads=1,n=8400,kv=64,mask=none,data=normal".to_owned());
    keys
}

/// Each option on the kernels for one query, a few and many, with contexts that are split between threads and not.
fn option_keys() -> Vec<String> {
    const OPTIONS: [&str; 15] = [
        "mask=none",
        "mask=random",
        "mask=blank",
        "window=40",
        "sinks=yes",
        "sinks=yes,mask=blank",
        "sinks=yes,window=128,softcap=30",
        "softcap=2",
        "alibi=8",
        "alibi=8,mask=random",
        "seqs=3",
        "seqs=2,mask=random,view_q=swap12,view_kv=cache",
        "view_q=pad0,view_kv=pad0",
        "view_kv=pad1,threads=1",
        "view_kv=swap12,threads=3",
    ];
    let mut keys = Vec::new();
    for (index, option) in OPTIONS.iter().enumerate() {
        for (step, (n, kv)) in [(1, 1024), (1, 113), (4, 512), (33, 200), (65, 512)].into_iter().enumerate() {
            let turn = index + step;
            let types = cycle(&["type_k=f16,type_v=f16", "type_k=f16,type_v=f16", "type_k=q8_0,type_v=q8_0"], turn);
            let (d, heads) = (cycle(&[128, 64, 128, 256], turn), cycle(&HEADS[..if n > 4 { 3 } else { 7 }], turn));
            let rest =
                cycle(&["prec=f32,data=normal", "data=exact", "prec=f32,data=exact", "data=normal"], index + 3 * step);
            keys.push(format!("{types},d={d},{heads},n={n},kv={kv},{option},{rest}"));
        }
    }
    keys
}

/// Long contexts, and attention so flat that sums of values grow with them.
fn context_keys() -> Vec<String> {
    let mut keys = Vec::new();
    for prec in ["default", "f32"] {
        for n in [1, 64] {
            keys.push(format!("d=64,heads=1,n={n},kv=8192,prec={prec},threads=1,data=flat"));
            keys.push(format!("d=64,heads=2,n={n},kv=512,prec={prec},mag=10,data=flat"));
        }
    }
    keys.extend(
        [
            "d=128,heads=4,kv_heads=2,n=3,kv=8192,data=peaked",
            "d=128,heads=8,kv_heads=1,n=1,kv=8192,data=normal",
            "d=64,heads=2,kv_heads=1,n=9,kv=32769,data=exact",
            "type_k=q8_0,type_v=q8_0,d=256,heads=8,kv_heads=1,n=1,kv=65792,data=exact",
            "type_k=q8_0,type_v=q8_0,d=64,heads=2,kv_heads=1,n=2,kv=262144,data=normal",
            "d=64,heads=2,kv_heads=1,n=1,kv=262144,data=exact",
        ]
        .map(|keys| format!("{keys},{AS_IN_MODELS}")),
    );
    keys
}
