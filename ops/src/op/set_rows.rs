//! `set_rows`: writes rows into a cache, converting or quantizing them.
//!
//! Inputs: `x`, f32 `[d, n, seqs]`, and `ids [n, seqs]`, distinct within a sequence. Output: `cache [d, kv, seqs]`,
//! whose other rows must keep their poison.

use super::{Spec, require_blocks};
use crate::{
    Case, Cost, DType, Key, Layout, Output, Problem, Suite,
    data::{Rng, Source, coprime_stride, pow2},
    suite::cycle,
};

pub(super) const SPEC: Spec = Spec { name: "set_rows", keys: KEYS, check, cost, generate, suite, ..Spec::BASE };

const KEYS: &[Key] = &[
    Key::dtype("type", DType::F16, &DType::CACHE, "type of the cache").printed(),
    Key::size("d", 256, "length of a row").printed(),
    Key::N,
    Key::size("kv", 64, "rows in the cache").printed(),
    Key::SEQS,
    Key::choice("ids", &["i64", "i32"], "type of the row numbers"),
    Key::choice("view", &["none", "pad0", "pad1"], "how x lies in memory"),
    Key::THREADS,
    Key::data(&["normal", "outliers", "spread"]),
];

fn check(case: &Case) -> Result<(), String> {
    match case.sizes(["n", "kv"]) {
        [n, kv] if n > kv => Err(format!("n must be at most kv ({kv}), and {n} is not")),
        _ => require_blocks(case, "d", "type"),
    }
}

fn cost(case: &Case) -> Cost {
    let [d, kv, seqs] = case.sizes(["d", "kv", "seqs"]);
    Cost::elementwise([d, kv, seqs, 1], case.choice("view"))
}

fn generate(case: &Case, rng: Rng) -> Problem {
    let (source, data) = (Source::new(rng, 1), case.choice("data"));
    let [d, n, kv, seqs] = case.sizes(["d", "n", "kv", "seqs"]);
    let x = source.values("x", Layout::view(DType::F32, [d, n, seqs, 1], case.choice("view")), |_, rng, row| {
        for block in row.chunks_mut(32) {
            // Spread blocks are zero, constant, of one sign, or of any usual size.
            let (mean, deviation) = match data {
                "spread" => cycle(&[(0.0, 0.0), (1.5, 0.0), (-4.0, 1.0), (0.0, pow2(rng.int(-4, 10)))], rng.below(4)),
                _ => (0.0, 1.0),
            };
            block.fill_with(|| mean + deviation * rng.normal());
            if data == "outliers" {
                block[rng.below(block.len())] = 50.0 * rng.sign();
            }
        }
    });
    let ids = Layout::contiguous(if case.choice("ids") == "i32" { DType::I32 } else { DType::I64 }, [n, seqs, 1, 1]);
    let ids = source.values("ids", ids, |seq, _, row| {
        let stride = coprime_stride(kv);
        row.iter_mut().enumerate().for_each(|(token, id)| *id = (kv - 1 - (seq + token * stride) % kv) as f64);
    });
    let cache = Output::new("cache", Layout::contiguous(case.dtype("type"), [d, kv, seqs, 1]));
    Problem { case: case.clone(), inputs: vec![x, ids], outputs: vec![cache] }
}

fn suite(suite: Suite) -> Vec<String> {
    let mut keys = Vec::new();
    for dtype in DType::CACHE {
        let mut own = vec!["d=256,n=9,kv=32".to_owned()];
        if suite >= Suite::Standard {
            let short = if dtype.is_quantized() { 32 } else { 1 };
            own.extend([
                "d=1024,n=1,kv=5,data=outliers".to_owned(),
                format!("d={},n=65,kv=65,data=spread", 33 * short),
                format!("d={short},n=513,kv=4096,threads=3"),
                "d=128,n=5,kv=11,seqs=3,view=pad0,data=spread".to_owned(),
                "d=64,n=3,kv=7,seqs=2,ids=i32,view=pad1,data=outliers".to_owned(),
            ]);
        }
        keys.extend(own.into_iter().map(|own| format!("type={dtype},{own}")));
    }
    if suite >= Suite::Standard {
        keys.extend(["type=q8_0,d=32,n=3,kv=70000", "type=f16,d=2,n=70000,kv=262144"].map(str::to_owned));
    }
    keys
}
