//! `soft_max` along each row of `scale * x + slope * mask`, where the slope is a head's ALiBi slope or 1.
//!
//! Inputs: `x [kv, n, heads, seqs]`; unless `mask=none`, `mask [kv, n, 1, seqs]`; with `sinks=yes`, `sinks [heads]`,
//! which add to the denominator.

use super::Spec;
use crate::{
    Case, Cost, DType, Key, Keys, Layout, Output, Problem, Role, Suite,
    data::{Rng, Source, mask, pow2},
    keys,
    operand::{F32, Freedom, ONE, Operand, Size::Of, Typed},
    suite::cycle,
};

pub(crate) const SPEC: Spec = Spec {
    name: "soft_max",
    aliases: &["softmax", "soft_max_ext"],
    keys: KEYS,
    operands: OPERANDS,
    check: mask::check,
    cost,
    generate,
    suite,
    ..Spec::BASE
};

const KEYS: &[Key] = &[
    Key::size("heads", 1, "heads").with_role(Role::Batch).printed(),
    Key::N,
    Key::size("kv", 256, "length of a row").with_role(Role::Context).printed(),
    Key::SEQS,
    Key::choice("mask", &["none", "causal", "random"], "random hides scattered keys and whole runs"),
    Key::dtype("type_mask", DType::F32, &[DType::F32, DType::F16], "type of the mask"),
    mask::WINDOW,
    mask::ALIBI,
    mask::SINKS,
    Key::number("scale", "0", "the factor on x; 0 is 0.3 with a mask and 1 without"),
    Key::choice("mask_per", &["sequence", "head", "case"], "what has a mask of its own"),
    Key::IN_PLACE,
    Key::THREADS,
    Key::magnitude("mag", "x is multiplied by 2^mag"),
    Key::data(&["normal", "peaked", "shifted"]),
];

const OPERANDS: &[Operand] = &[
    Operand::new("x", F32, [Of("kv"), Of("n"), Of("heads"), Of("seqs")], Freedom::Contiguous).unscaled(),
    Operand::new("mask", Typed::Of("type_mask"), [Of("kv"), Of("n"), Of("heads"), Of("seqs")], Freedom::Contiguous)
        .unscaled()
        .only_if(|case| case.choice("mask") != "none"),
    Operand::new("sinks", F32, [Of("heads"), ONE, ONE, ONE], Freedom::Contiguous).only_if(|case| case.is_on("sinks")),
];

/// What the logits of a `soft_max` are made with.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Params {
    /// The factor on `x`.
    pub scale: f32,
    /// ALiBi's largest bias, or 0.
    pub max_bias: f32,
}

impl Params {
    /// Reads them from a `soft_max` case. As in llama.cpp, only attention, which has a mask, is scaled.
    pub fn of(case: &Case) -> Params {
        Params {
            scale: case
                .parameter_or("scale", case.number_or("scale", if case.choice("mask") == "none" { 1.0 } else { 0.3 })),
            max_bias: case.parameter_or("max_bias", case.int("alibi") as f32),
        }
    }
}

fn shape(case: &Case) -> [usize; 4] {
    case.sizes(["kv", "n", "heads", "seqs"])
}

fn cost(case: &Case) -> Cost {
    Cost::elementwise(shape(case), "none")
}

fn generate(case: &Case, rng: Rng) -> Problem {
    let (source, data, magnitude) = (Source::new(case, rng, 1), case.choice("data").to_owned(), pow2(case.int("mag")));
    let [kv, n, heads, seqs] = shape(case);
    let layout = Layout::contiguous(DType::F32, shape(case));
    let mut inputs = vec![source.deferred("x", layout, move |_, index, rng, row| {
        // Without the row's maximum taken off first, shifted rows overflow or vanish.
        let shift = if data == "shifted" { 400.0 * rng.sign() } else { 0.0 };
        row.fill_with(|| magnitude * (shift + 3.0 * rng.normal()));
        if data == "peaked" {
            row[kv - 1 - index * 37 % kv] += magnitude * 400.0;
        }
    })];
    if case.choice("mask") != "none" {
        inputs.push(source.deferred(
            "mask",
            Layout::contiguous(
                case.dtype("type_mask"),
                match case.choice("mask_per") {
                    "sequence" => [kv, n, 1, seqs],
                    "head" => [kv, n, heads, seqs],
                    _ => [kv, n, 1, 1],
                },
            ),
            mask::filler(case),
        ));
    }
    if case.is_on("sinks") {
        inputs.push(source.normal("sinks", Layout::vector(DType::F32, heads), 4.0));
    }
    Problem { case: case.clone(), inputs, outputs: vec![Output::new("out", layout)] }
}

fn suite(suite: Suite) -> Vec<Keys> {
    let mut keys: Vec<Keys> =
        [keys![heads = 1, n = 3, kv = 257], keys![heads = 4, n = 9, kv = 64, mask = "causal"]].into();
    if suite < Suite::Standard {
        return keys;
    }
    let options = [
        keys![mask = "causal"],
        keys![mask = "random", type_mask = DType::F16],
        keys![mask = "causal", alibi = 8],
        keys![mask = "random", sinks = "yes"],
        keys![mask = "causal", window = 17, type_mask = DType::F16, seqs = 2],
        keys![sinks = "yes"],
        keys![mask = "random", type_mask = DType::F16, alibi = 8],
    ];
    let lengths = [1, 2, 7, 31, 32, 33, 64, 127, 128, 256, 511, 512, 1023, 1024, 1025, 2048, 4096, 4097, 16385];
    for (turn, kv) in lengths.into_iter().enumerate() {
        keys.push(keys![heads = 1, n = 9, kv, data = cycle(&["normal", "peaked", "shifted"], turn)]);
        for turn in [turn, turn + 3] {
            let (heads, n) = (cycle(&[4, 6, 12], turn), cycle(&[1, 5], turn));
            keys.push(keys![heads, n, kv, ..cycle(&options, turn), data = cycle(&["normal", "peaked"], turn / 2)]);
        }
    }
    let edges = [
        keys![heads = 1, n = 2, kv = 248320],
        keys![heads = 2, n = 1, kv = 262144, mask = "causal", data = "peaked"],
        keys![heads = 1, n = 70000, kv = 8],
    ];
    keys.extend(edges);
    keys
}
