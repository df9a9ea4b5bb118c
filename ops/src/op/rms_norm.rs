//! `rms_norm`: `x / sqrt(mean(x²) + eps)` along each row, optionally times `weight [d]` and plus `addend`.
//!
//! Inputs: `x [d, heads, n, seqs]`; with `fuse=mul`, `weight`; with `fuse=mul_add`, also `addend`, shaped like `x`.

pub use super::norm::epsilon;
use super::{Spec, norm};
use crate::{
    Case, DType, Key, Layout, Output, Problem, Suite,
    data::{GRAPH_ROUNDS, Rng, Source},
};

pub(super) const SPEC: Spec = Spec { name: "rms_norm", keys: KEYS, cost: norm::cost, generate, suite, ..Spec::BASE };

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

fn generate(case: &Case, rng: Rng) -> Problem {
    let (shape, fuse) = (norm::shape(case), case.choice("fuse"));
    let source = Source::new(rng, if fuse == "none" { 1 } else { GRAPH_ROUNDS });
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

fn suite(suite: Suite) -> Vec<String> {
    let mut keys = norm::smoke_keys();
    keys.push("d=256,n=3,fuse=mul_add".to_owned());
    if suite >= Suite::Standard {
        keys.extend(norm::standard_keys());
        for fuse in ["mul", "mul_add"] {
            let shapes =
                ["d=2048,n=1", "d=4096,n=9", "d=33,n=65", "d=128,heads=4,n=3,seqs=2", "d=256,heads=2,n=5,view=pad0"];
            keys.extend(shapes.map(|shape| format!("{shape},fuse={fuse}")));
        }
    }
    keys
}
