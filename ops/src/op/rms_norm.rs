//! `rms_norm`: `x / sqrt(mean(x²) + eps)` along each row, optionally times `weight [d]` and plus `addend`.
//!
//! Inputs: `x [d, heads, n, seqs]`; with `fuse=mul`, `weight`; with `fuse=mul_add`, also `addend`, shaped like `x`.

pub use super::norm::epsilon;
use super::{Spec, norm};
use crate::{
    Case, DType, Key, Keys, Layout, Output, Problem, Suite,
    data::{GRAPH_ROUNDS, Rng, Source},
    keys,
    operand::{F32, Freedom, ONE, Operand, Size::Of},
};

pub(crate) const SPEC: Spec =
    Spec { name: "rms_norm", keys: KEYS, operands: OPERANDS, cost: norm::cost, generate, suite, ..Spec::BASE };

const KEYS: &[Key] = &[
    norm::D,
    norm::HEADS,
    Key::N,
    Key::SEQS,
    norm::EPS,
    Key::choice("fuse", &["none", "mul", "mul_add"], "the ops that follow it in one graph"),
    norm::VIEW,
    Key::IN_PLACE,
    Key::THREADS,
    norm::MAG,
    norm::DATA,
];

const OPERANDS: &[Operand] = &[
    norm::X,
    Operand::new("weight", F32, [Of("d"), ONE, ONE, ONE], Freedom::Contiguous)
        .only_if(|case| case.choice("fuse") != "none"),
    Operand::new("addend", F32, [Of("d"), Of("heads"), Of("n"), Of("seqs")], Freedom::Rows)
        .only_if(|case| case.choice("fuse") == "mul_add"),
];

fn generate(case: &Case, rng: Rng) -> Problem {
    let (shape, fuse) = (norm::shape(case), case.choice("fuse"));
    let source = Source::new(case, rng, if fuse == "none" { 1 } else { GRAPH_ROUNDS });
    let out = Layout::contiguous(DType::F32, shape);
    let mut inputs = vec![norm::x(case, source)];
    if fuse != "none" {
        inputs.push(source.fixed().normal("weight", Layout::vector(DType::F32, shape[0]), 1.0));
    }
    if fuse == "mul_add" {
        inputs.push(source.normal("addend", out, 1.0));
    }
    Problem { case: case.clone(), inputs, outputs: vec![Output::new("out", out)] }
}

fn suite(suite: Suite) -> Vec<Keys> {
    let mut keys = norm::smoke_keys();
    keys.push(keys![d = 256, n = 3, fuse = "mul_add"]);
    if suite >= Suite::Standard {
        keys.extend(norm::standard_keys());
        for fuse in ["mul", "mul_add"] {
            let shapes = [
                keys![d = 2048, n = 1],
                keys![d = 4096, n = 9],
                keys![d = 33, n = 65],
                keys![d = 128, heads = 4, n = 3, seqs = 2],
                keys![d = 256, heads = 2, n = 5, view = "pad0"],
            ];
            keys.extend(shapes.map(|shape| keys![..shape, fuse]));
        }
    }
    keys
}
