//! `set_rows`: writes rows into a cache, converting or quantizing them.
//!
//! Inputs: `x`, f32 `[d, n, seqs]`, and `ids [n, seqs]`, distinct within a sequence. Output: `cache [d, kv, seqs]`,
//! whose other rows must keep their poison.

use super::{Spec, require_blocks};
use crate::{
    Case, CaseError, Cost, DType, Key, Keys, Layout, Output, Problem, Role, Suite,
    data::{Rng, Source, coprime_stride, pow2},
    keys,
    operand::{
        Freedom, ONE, Operand,
        Size::{From, Of},
        Typed,
    },
    suite::cycle,
};

pub(crate) const SPEC: Spec =
    Spec { name: "set_rows", keys: KEYS, operands: OPERANDS, check, cost, generate, suite, ..Spec::BASE };

const KEYS: &[Key] = &[
    Key::dtype("type", DType::F16, &DType::WEIGHTS, "type of the cache").printed(),
    Key::size("d", 256, "length of a row").with_role(Role::Depth).printed(),
    Key::N,
    Key::size("kv", 64, "rows in the cache").printed(),
    Key::SEQS,
    Key::size("outer", 1, "size of a fourth dimension"),
    Key::size("broadcast", 1, "sequences that share each one's ids"),
    Key::size("broadcast_outer", 1, "the same in the fourth dimension"),
    Key::dtype("type_x", DType::F32, &[DType::F32, DType::F16], "type of x"),
    Key::view("view_ids", &["none"], "how the ids lie in memory"),
    Key::choice("ids", &["i64", "i32"], "type of the row numbers"),
    Key::view("view", &["none", "pad0", "pad1"], "how x lies in memory"),
    Key::THREADS,
    Key::data(&["normal", "outliers", "spread"]),
];

const OPERANDS: &[Operand] = &[
    Operand::new(
        "x",
        Typed::Of("type_x"),
        [Of("d"), Of("n"), From(|case| shape(case)[2]), From(|case| shape(case)[3])],
        Freedom::Rows,
    )
    .viewed_by("view"),
    Operand::new("ids", Typed::Is(DType::I64), [Of("n"), Of("seqs"), Of("outer"), ONE], Freedom::Rows)
        .viewed_by("view_ids")
        .unscaled(),
];

fn check(case: &Case) -> Result<(), CaseError> {
    match case.sizes(["n", "kv"]) {
        [n, kv] if n > kv => Err(CaseError::Impossible(format!("n must be at most kv ({kv}), and {n} is not"))),
        _ => require_blocks(case, "d", "type"),
    }
}

/// The shape of the cache.
fn shape(case: &Case) -> [usize; 4] {
    let [d, kv, seqs, outer] = case.sizes(["d", "kv", "seqs", "outer"]);
    [d, kv, seqs * case.size("broadcast"), outer * case.size("broadcast_outer")]
}

fn cost(case: &Case) -> Cost {
    let [_, _, seqs, outer] = shape(case);
    Cost::elementwise(shape(case), case.choice("view")).with_input(
        DType::I64,
        [case.size("n"), seqs, outer, 1],
        case.choice("view_ids"),
    )
}

fn generate(case: &Case, rng: Rng) -> Problem {
    let (source, data) = (Source::new(case, rng, 1), case.choice("data"));
    let ([n, seqs, outer], [d, kv, x_seqs, x_outer]) = (case.sizes(["n", "seqs", "outer"]), shape(case));
    let x = source.values(
        "x",
        Layout::view(case.dtype("type_x"), [d, n, x_seqs, x_outer], case.choice("view")),
        |_, rng, row| {
            for block in row.chunks_mut(32) {
                // Spread blocks are zero, constant, of one sign, or of any usual size.
                let (mean, deviation) = match data {
                    "spread" => {
                        cycle(&[(0.0, 0.0), (1.5, 0.0), (-4.0, 1.0), (0.0, pow2(rng.int(-4, 10)))], rng.below(4))
                    }
                    _ => (0.0, 1.0),
                };
                block.fill_with(|| mean + deviation * rng.normal());
                if data == "outliers" {
                    block[rng.below(block.len())] = 50.0 * rng.sign();
                }
            }
        },
    );
    let ids = Layout::view(
        if case.choice("ids") == "i32" { DType::I32 } else { DType::I64 },
        [n, seqs, outer, 1],
        case.choice("view_ids"),
    );
    let ids = source.values("ids", ids, |seq, _, row| {
        let stride = coprime_stride(kv);
        row.iter_mut().enumerate().for_each(|(token, id)| *id = (kv - 1 - (seq + token * stride) % kv) as f64);
    });
    let cache = Output::new("cache", Layout::contiguous(case.dtype("type"), shape(case)));
    Problem { case: case.clone(), inputs: vec![x, ids], outputs: vec![cache] }
}

fn suite(suite: Suite) -> Vec<Keys> {
    let mut keys = Vec::new();
    for dtype in DType::CACHE {
        let mut own = vec![keys![d = 256, n = 9, kv = 32]];
        if suite >= Suite::Standard {
            let short = if dtype.is_quantized() { 32 } else { 1 };
            own.extend([
                keys![d = 1024, n = 1, kv = 5, data = "outliers"],
                keys![d = 33 * short, n = 65, kv = 65, data = "spread"],
                keys![d = short, n = 513, kv = 4096, threads = 3],
                keys![d = 128, n = 5, kv = 11, seqs = 3, view = "pad0", data = "spread"],
                keys![d = 64, n = 3, kv = 7, seqs = 2, ids = "i32", view = "pad1", data = "outliers"],
            ]);
        }
        keys.extend(own.into_iter().map(|own| keys![r#type = dtype, ..own]));
    }
    if suite >= Suite::Standard {
        keys.extend([
            keys![r#type = DType::Q8_0, d = 32, n = 3, kv = 70000],
            keys![r#type = DType::F16, d = 2, n = 70000, kv = 262144],
        ]);
    }
    keys
}
