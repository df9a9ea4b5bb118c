//! `moe_route`: picks each token's experts from its logits, and gives their weights.
//!
//! The gating turns logits into scores; a bias, if any, is added for the choice alone; the weights are the chosen
//! scores, optionally divided by their sum (at least 2^-14), and scaled.
//!
//! Inputs: `logits`, f32 `[experts, n]`; with `bias=yes`, `bias [experts]`. Outputs: `ids`, i32 `[used, n]`, and
//! `weights`, f32 `[used, n]`.

use super::Spec;
use crate::{
    Case, Cost, DType, Key, Keys, Layout, Output, Problem, Suite,
    data::{GRAPH_ROUNDS, Rng, Source, routing},
    keys,
    operand::{F32, Freedom, ONE, Operand, Size::Of},
    suite::cycle,
};

pub(crate) const SPEC: Spec = Spec {
    name: "moe_route",
    aliases: &["topk_moe"],
    keys: KEYS,
    operands: OPERANDS,
    check: routing::check,
    cost,
    generate,
    suite,
    ..Spec::BASE
};

const GATINGS: &[&str] = &["softmax", "sigmoid", "late_softmax", "sqrt_softplus"];
pub(super) const GATING: Key =
    Key::choice("gating", GATINGS, "late_softmax chooses by logit and takes the softmax of those");
pub(super) const NORM: Key = Key::choice("norm", &["yes", "no"], "the weights are divided by their sum");
pub(super) const SCALE: Key = Key::choice("scale", &["1", "2.5"], "a factor on the weights");

const KEYS: &[Key] = &[
    routing::EXPERTS,
    routing::USED,
    Key::N,
    GATING,
    Key::choice("bias", &["no", "yes"], "a bias on each expert's score, for the choice alone"),
    NORM,
    SCALE,
    Key::THREADS,
    Key::data(&["normal", "ties", "flat", "peaked", "tiny"]),
];

const OPERANDS: &[Operand] = &[
    Operand::new("logits", F32, [Of("experts"), Of("n"), ONE, ONE], Freedom::Contiguous),
    Operand::new("bias", F32, [Of("experts"), ONE, ONE, ONE], Freedom::Contiguous).only_if(|case| case.is_on("bias")),
];

/// The sum of the weights is raised to this before they are divided by it.
pub const MIN_SUM: f32 = 1.0 / 16384.0;

/// How logits become scores.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Gating {
    /// The softmax over all experts.
    Softmax,
    /// The sigmoid of each.
    Sigmoid,
    /// The logits themselves; the weights are the softmax over the chosen ones.
    LateSoftmax,
    /// The root of the softplus of each.
    SqrtSoftplus,
}

/// How a `moe_route` or `moe_ffn` case routes.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Params {
    /// Experts for each token.
    pub used: usize,
    /// How logits become scores.
    pub gating: Gating,
    /// Whether the weights are divided by their sum.
    pub normalize: bool,
    /// The factor on the weights.
    pub scale: f32,
}

impl Params {
    /// Reads them from a case.
    pub fn of(case: &Case) -> Params {
        let gating = match case.choice("gating") {
            "softmax" => Gating::Softmax,
            "sigmoid" => Gating::Sigmoid,
            "late_softmax" => Gating::LateSoftmax,
            _ => Gating::SqrtSoftplus,
        };
        let scale = case.number("scale");
        Params { used: case.size("used"), gating, normalize: case.is_on("norm"), scale }
    }
}

fn cost(case: &Case) -> Cost {
    Cost::elementwise([case.size("experts"), case.size("n"), 1, 1], "none")
}

fn generate(case: &Case, rng: Rng) -> Problem {
    let (source, data) = (Source::new(case, rng, GRAPH_ROUNDS), case.choice("data"));
    let [experts, used, n] = case.sizes(["experts", "used", "n"]);
    let mut inputs =
        vec![source.values("logits", Layout::contiguous(DType::F32, [experts, n, 1, 1]), |token, rng, row| {
            match data {
                "ties" => row.fill_with(|| rng.int(-2, 2) as f64),
                "flat" => {}
                // Sigmoids whose sum lies on both sides of the clamp.
                "tiny" => row.fill_with(|| rng.normal() - 10.0 - (token % 8) as f64),
                _ => row.fill_with(|| 2.0 * rng.normal()),
            }
            if data == "peaked" {
                // The other experts' softmax underflows, so they tie at zero.
                row[experts - 1 - token * 37 % experts] = 120.0;
            }
        })];
    if case.is_on("bias") {
        inputs.push(source.fixed().values("bias", Layout::vector(DType::F32, experts), |_, rng, row| {
            row.fill_with(|| if data == "ties" { rng.int(-1, 0) as f64 } else { rng.normal() / 4.0 - 0.5 });
        }));
    }
    let output = |name, dtype| Output::new(name, Layout::contiguous(dtype, [used, n, 1, 1]));
    Problem { case: case.clone(), inputs, outputs: vec![output("ids", DType::I32), output("weights", DType::F32)] }
}

fn suite(suite: Suite) -> Vec<Keys> {
    let smoke = [
        keys![experts = 256, used = 8, n = 1],
        keys![experts = 64, used = 6, n = 9, gating = "sigmoid", bias = "yes", scale = 2.5],
        keys![experts = 8, used = 2, n = 5, data = "ties"],
    ];
    let mut keys: Vec<Keys> = smoke.into();
    if suite < Suite::Standard {
        return keys;
    }
    let sizes = [(2, 1), (8, 8), (31, 3), (32, 4), (60, 4), (64, 6), (128, 8), (160, 6), (256, 8), (384, 8), (512, 10)];
    // The combinations that models use, which are those that backends fuse.
    let options = [
        keys![gating = "softmax"],
        keys![gating = "softmax", norm = "no"],
        keys![gating = "sigmoid", bias = "yes", scale = 2.5],
        keys![gating = "sigmoid", norm = "no"],
        keys![gating = "late_softmax", norm = "no"],
        keys![gating = "softmax", bias = "yes"],
        keys![gating = "sqrt_softplus", bias = "yes", scale = 2.5],
    ];
    for (index, (experts, used)) in sizes.into_iter().enumerate() {
        for (step, option) in options.iter().enumerate() {
            for data in ["normal", cycle(&["ties", "flat", "peaked", "ties"], index + step)] {
                let n = cycle(&[1, 3, 9, 33, 2], index + step + data.len());
                keys.push(keys![experts, used, n, ..option, data]);
            }
        }
    }
    keys.extend([64, 256].map(|experts| keys![experts, used = 8, n = 16, gating = "sigmoid", data = "tiny"]));
    keys.extend([
        keys![experts = 512, used = 10, n = 513],
        keys![experts = 8, used = 2, n = 70000],
        keys![experts = 32, used = 4, n = 7, threads = 3],
    ]);
    keys
}
