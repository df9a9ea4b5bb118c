//! `l2_norm`: `x / max(|x|, eps)` along each row of `x [d, heads, n, seqs]`.

pub use super::norm::epsilon;
use super::{Spec, norm};
use crate::{
    Case, DType, Key, Keys, Layout, Output, Problem, Suite,
    data::{Rng, Source},
    operand::Operand,
};

pub(crate) const SPEC: Spec =
    Spec { name: "l2_norm", keys: KEYS, operands: OPERANDS, cost: norm::cost, generate, suite, ..Spec::BASE };

const KEYS: &[Key] = &[
    norm::D,
    norm::HEADS,
    Key::N,
    Key::SEQS,
    norm::EPS,
    norm::VIEW,
    Key::THREADS,
    norm::MAG,
    norm::DATA,
    Key::IN_PLACE,
];

const OPERANDS: &[Operand] = &[norm::X];

fn generate(case: &Case, rng: Rng) -> Problem {
    let out = Output::new("out", Layout::contiguous(DType::F32, norm::shape(case)));
    Problem { case: case.clone(), inputs: vec![norm::x(case, Source::new(case, rng, 1))], outputs: vec![out] }
}

fn suite(suite: Suite) -> Vec<Keys> {
    [norm::smoke_keys(), if suite >= Suite::Standard { norm::standard_keys() } else { Vec::new() }].concat()
}
