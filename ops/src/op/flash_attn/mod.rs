//! `flash_attn`: `softmax(cap(q . k / sqrt(d)) + slope * mask)` times `v`. A fully masked query gives zeros.
//!
//! Inputs: `q`, f32 `[d, n, heads, seqs]`; `k [d, kv, kv_heads, seqs]`; `v [d_v, kv, kv_heads, seqs]`; unless
//! `mask=none`, `mask`, f16 `[kv, n, 1, seqs]`; with `sinks=yes`, `sinks`, f32 `[heads]`, which add to the
//! denominator. Head `h` reads KV head `h / (heads / kv_heads)`. Output: f32 `[d_v, heads, n, seqs]`.

mod suite;

pub(crate) use suite::as_in_models;

use super::{Spec, require_blocks, require_multiple};
use crate::{
    Case, CaseError, Cost, DType, Input, Key, Layout, Output, Problem, Role,
    data::{Rng, Source, mask},
    operand::{
        F32, Freedom, ONE, Operand,
        Size::{Of, Or},
        Typed,
    },
    problem::volume,
};

pub(crate) const SPEC: Spec = Spec {
    name: "flash_attn",
    aliases: &["flash_attn_ext"],
    keys: KEYS,
    operands: OPERANDS,
    check,
    cost,
    generate,
    suite: suite::keys,
    foreign: suite::foreign,
    ..Spec::BASE
};

const KEYS: &[Key] = &[
    Key::weights("type_k", DType::F16, "type of the keys").printed(),
    Key::weights("type_v", DType::F16, "type of the values").printed(),
    Key::int("d", 128, 1, 2048, "head size").with_role(Role::Depth).printed(),
    Key::int("d_v", 0, 0, 2048, "head size of the values; 0 is d").with_role(Role::Depth),
    Key::size("heads", 4, "query heads").with_role(Role::Batch).printed(),
    Key::int("kv_heads", 0, 0, i32::MAX as i64, "key and value heads; 0 is one for each query head")
        .with_role(Role::Batch),
    Key::N,
    Key::size("kv", 256, "context length").with_role(Role::Context).printed(),
    Key::SEQS,
    mask::MASK,
    mask::WINDOW,
    mask::ALIBI,
    mask::SINKS,
    Key::int("softcap", 0, 0, 1000, "logits become softcap * tanh(logit / softcap); 0 is none"),
    Key::int("scale_d", 0, 0, 2048, "logits are divided by the root of this; 0 is d"),
    Key::choice("v", &["own", "keys"], "keys makes v the start of each key, as latent attention does"),
    Key::choice("prec", &["default", "f32"], "f32 asks for f32 precision, as llama.cpp does"),
    Key::view("view_q", &["none", "swap12", "pad0"], "how q lies in memory"),
    Key::view("view_kv", &["none", "cache", "swap12", "pad0", "pad1"], "how k and v lie; cache is as in llama.cpp"),
    Key::THREADS,
    Key::magnitude("mag", "v is multiplied by 2^mag"),
    Key::data(&["normal", "exact", "peaked", "flat", "outliers"]),
];

const OPERANDS: &[Operand] = &[
    Operand::new("q", F32, [Of("d"), Of("n"), Of("heads"), Of("seqs")], Freedom::Rows).viewed_by("view_q"),
    Operand::new("k", Typed::Of("type_k"), [Of("d"), Of("kv"), Or("kv_heads", "heads"), Of("seqs")], Freedom::Rows)
        .viewed_by("view_kv")
        .scaled_within(-8, 8),
    Operand::new(
        "v",
        Typed::Of("type_v"),
        [Or("d_v", "d"), Of("kv"), Or("kv_heads", "heads"), Of("seqs")],
        Freedom::Rows,
    )
    .viewed_by("view_kv")
    .unscaled()
    .only_if(|case| case.choice("v") == "own"),
    Operand::new("mask", Typed::Is(DType::F16), [Of("kv"), Of("n"), ONE, Of("seqs")], Freedom::Contiguous)
        .unscaled()
        .only_if(|case| case.choice("mask") != "none"),
    Operand::new("sinks", F32, [Of("heads"), ONE, ONE, ONE], Freedom::Contiguous).only_if(|case| case.is_on("sinks")),
];

/// On `exact` data about this many values in each head are not zero, so that each one counts however long the context.
const NEEDLES: usize = 24;

/// The parameters of a `flash_attn` case that its tensors' layouts do not give.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Params {
    /// The factor on `q . k`.
    pub scale: f32,
    /// ALiBi's largest bias, or 0.
    pub max_bias: f32,
    /// The cap on logits, or 0.
    pub softcap: f32,
    /// Whether the case asks for f32 precision.
    pub f32_precision: bool,
    /// Whether `v` has the bytes of `k`, so that a backend should read it there.
    pub is_latent: bool,
}

impl Params {
    /// Reads them from a `flash_attn` case.
    pub fn of(case: &Case) -> Params {
        Params {
            scale: case.parameter_or("scale", 1.0 / (case.size_or("scale_d", case.size("d")) as f32).sqrt()),
            max_bias: case.parameter_or("max_bias", case.int("alibi") as f32),
            softcap: case.parameter_or("softcap", case.int("softcap") as f32),
            f32_precision: case.choice("prec") == "f32",
            is_latent: case.choice("v") == "keys",
        }
    }
}

/// The shapes of `q`, `k` and `v`.
fn shapes(case: &Case) -> [[usize; 4]; 3] {
    let [d, heads, n, kv, seqs] = case.sizes(["d", "heads", "n", "kv", "seqs"]);
    let kv_heads = case.size_or("kv_heads", heads);
    [[d, n, heads, seqs], [d, kv, kv_heads, seqs], [case.size_or("d_v", d), kv, kv_heads, seqs]]
}

fn check(case: &Case) -> Result<(), CaseError> {
    require_multiple(case, "heads", shapes(case)[1][2], "kv_heads")?;
    require_blocks(case, "d", "type_k")?;
    require_blocks(case, if case.int("d_v") == 0 { "d" } else { "d_v" }, "type_v")?;
    let ([_, k, v], is_plain) = (shapes(case), case.choice("data") != "flat" && case.int("mag") == 0);
    if Params::of(case).is_latent
        && !(is_plain
            && v[0] <= k[0]
            && case.dtype("type_k") == case.dtype("type_v")
            && !case.dtype("type_k").is_foreign())
    {
        return Err(CaseError::Impossible(
            "v=keys needs mag=0, data that is not flat, one known type for both, and d_v at most d".to_owned(),
        ));
    }
    mask::check(case)
}

/// Exact data has a round with equal logits and one with unequal ones, or only the second if it is large.
fn rounds(case: &Case) -> usize {
    let [q, k, _] = shapes(case);
    if case.choice("data") == "exact" && volume(&q) * (k[1] as f64) < 1e7 { 2 } else { 1 }
}

fn cost(case: &Case) -> Cost {
    let ([q, k, v], view) = (shapes(case), case.choice("view_kv"));
    let (queries, kv) = (volume(&q[1..]) * rounds(case) as f64, k[1] as f64);
    // The reference holds the logits of up to 64 queries on each core.
    let values = queries * v[0] as f64 + queries.min(64.0) * kv;
    Cost { bytes: queries * 8.0 * (q[0] + v[0]) as f64, values, work: queries * kv * (q[0] + v[0]) as f64 }
        .with_input(case.dtype("type_k"), k, view)
        .with_input(case.dtype("type_v"), if Params::of(case).is_latent { k } else { v }, view)
        .with_input(DType::F32, [q[0], q[1], q[2], q[3] * rounds(case)], case.choice("view_q"))
        .with_input(DType::F16, [k[1], q[1], 1, q[3]], "none")
}

fn generate(case: &Case, rng: Rng) -> Problem {
    let (data, rounds) = (case.choice("data"), rounds(case));
    let source = Source::new(case, rng, rounds);
    let [q, k, v] = shapes(case);
    let ([d, n, heads, seqs], kv) = (q, k[1]);
    // Keys have a deviation of about 0.3, so these give logits one of about 1, and of 5 if peaked.
    let (profile, layout) = (data.to_owned(), Layout::view(DType::F32, q, case.choice("view_q")));
    let queries = source.deferred("q", layout, move |round, _, rng, row| match &profile[..] {
        "flat" => {}
        "exact" if round + 1 < rounds => {}
        "exact" => (0..8).for_each(|_| row[rng.below(d)] = 4.0 * rng.sign()),
        // One magnitude, which 8 bits keep: rounding the query would cost such large logits several percent.
        "peaked" => row.fill_with(|| 16.0 * rng.sign()),
        _ => {
            rng.fill_normal(row, 3.0);
            row[d / 3] *= if profile == "outliers" { 32.0 } else { 1.0 };
        }
    });
    let (key_profile, value_profile) = match data {
        "exact" => ("plain", "plain"),
        "flat" => ("normal", "positive"),
        _ => ("normal", "normal"),
    };
    let (needles, is_exact) = (rng.named("needles"), data == "exact");
    let is_needle = move |round: usize, row: usize| {
        !is_exact || [0, kv - 1].contains(&(row % kv)) || needles.at(round).at(row).below(kv) < NEEDLES
    };
    // Needles grow with the context, which keeps their mean within the normal range of f16.
    let magnitude = case.int("mag") + if data == "exact" { i64::from(kv.ilog2().min(18)) / 2 } else { 0 };
    let cached = |key, shape| Layout::view(case.dtype(key), shape, case.choice("view_kv"));
    let keys = source.fixed().blocks("k", cached("type_k", k), key_profile, 0);
    let values = match Params::of(case).is_latent {
        true => Input::new("v", Layout { shape: v, ..keys.layout }, vec![keys.clone().made().bytes(0).to_vec()]),
        false => source.some_blocks("v", cached("type_v", v), value_profile, magnitude, is_needle),
    };
    let mut inputs = vec![queries, keys, values];
    if case.choice("mask") != "none" {
        inputs.push(source.fixed().deferred(
            "mask",
            Layout::contiguous(DType::F16, [kv, n, 1, seqs]),
            mask::filler(case),
        ));
    }
    if case.is_on("sinks") {
        // Around the logarithm of the context, a sink takes a share that shows.
        let typical = 0.7 * f64::from(kv.ilog2());
        let fill = |_, rng: &mut Rng, row: &mut [f64]| row.fill_with(|| typical + 1.5 * rng.normal());
        inputs.push(source.fixed().values("sinks", Layout::vector(DType::F32, heads), fill));
    }
    let out = Output::new("out", Layout::contiguous(DType::F32, [v[0], heads, n, seqs]));
    Problem { case: case.clone(), inputs, outputs: vec![out] }
}
