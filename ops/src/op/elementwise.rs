//! `elementwise`: some of the table's ops under one name, which ids and bundles of the first release have.
//!
//! Inputs: `x`; for the arithmetic of two tensors, `y`, which is repeated to the shape of `x`; for `concat`, `y`, which
//! follows `x` along one dimension; for `add_id`, `y [d, experts]` and `ids`, which picks a row of it for each of `x`.
//! The output has the shape of `x`, except that `sum_rows` and `mean` leave one value of a row, `top_k` leaves `k`, and
//! `cpy`, `concat` and `repeat` take their shape and type from it. `argsort` and `top_k` give i32 indices.

use super::Spec;
use crate::{
    Case, Cost, DType, Key, Layout, Op, Output, Problem, Role,
    data::{Rng, Source},
    graph::{Builder, Graph, Params as NodeParams},
};

pub(crate) const SPEC: Spec = Spec { name: "elementwise", keys: KEYS, cost, generate, ..Spec::BASE };

/// Every value of the key `kind`.
pub const KINDS: &[&str] = &[
    "add",
    "sub",
    "mul",
    "div",
    "add_id",
    "scale",
    "clamp",
    "neg",
    "abs",
    "sqr",
    "sqrt",
    "log",
    "exp",
    "sin",
    "cos",
    "tanh",
    "relu",
    "step",
    "sigmoid",
    "silu",
    "softplus",
    "gelu",
    "gelu_erf",
    "gelu_quick",
    "sum_rows",
    "mean",
    "cumsum",
    "norm",
    "cpy",
    "concat",
    "repeat",
    "argsort",
    "top_k",
];

const KEYS: &[Key] = &[
    Key::choice("kind", KINDS, "ggml's name for the op").printed(),
    Key::size("d", 64, "length of a row").with_role(Role::Depth).printed(),
    Key::size("n", 1, "rows").with_role(Role::Tokens).printed(),
];

/// The parameters of an `elementwise` case.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Params<'a> {
    /// One of [`KINDS`].
    pub kind: &'a str,
    /// The factor and the bias of `scale`, the ends of `clamp`, or first the epsilon of `norm`.
    pub numbers: [f32; 2],
    /// The dimension of `concat`, or 1 if `argsort` is descending.
    pub mode: usize,
}

impl<'a> Params<'a> {
    /// Reads them from an `elementwise` case.
    pub fn of(case: &'a Case) -> Params<'a> {
        let kind = case.choice("kind");
        let numbers =
            [case.parameter_or("first", if kind == "norm" { 1e-5 } else { -0.7 }), case.parameter_or("second", 1.3)];
        Params { kind, numbers, mode: case.parameter_or("mode", 1.0) as usize }
    }
}

fn cost(case: &Case) -> Cost {
    Cost::elementwise([case.size("d"), case.size("n"), 2, 1], "none")
}

fn generate(case: &Case, rng: Rng) -> Problem {
    let ([d, n], kind, source) = (case.sizes(["d", "n"]), case.choice("kind"), Source::new(case, rng, 1));
    let floats = |shape| Layout::contiguous(DType::F32, shape);
    let is_positive = matches!(kind, "sqrt" | "log");
    let draw = |rng: &mut Rng| if is_positive { 9.0 * rng.uniform() + 1e-3 } else { 3.0 * rng.normal() };
    let mut inputs = vec![source.values("x", floats([d, n, 1, 1]), |_, rng, row| row.fill_with(|| draw(rng)))];
    match kind {
        "add" | "sub" | "mul" | "div" | "concat" => inputs.push(source.normal("y", floats([d, 1, 1, 1]), 1.0)),
        "add_id" => inputs.extend([
            source.normal("y", floats([d, 5, 1, 1]), 1.0),
            source.values("ids", Layout::vector(DType::I32, n), |_, rng, row| row.fill_with(|| rng.below(5) as f64)),
        ]),
        _ => {}
    }
    let (dtype, shape) = match kind {
        "sum_rows" | "mean" => (DType::F32, [1, n, 1, 1]),
        "cpy" => (DType::F16, [n, d, 1, 1]),
        "concat" => (DType::F32, [d, n + 1, 1, 1]),
        "repeat" => (DType::F32, [d, n, 2, 1]),
        "argsort" => (DType::I32, [d, n, 1, 1]),
        "top_k" => (DType::I32, [d.div_ceil(8), n, 1, 1]),
        _ => (DType::F32, [d, n, 1, 1]),
    };
    Problem { case: case.clone(), inputs, outputs: vec![Output::new("out", Layout::contiguous(dtype, shape))] }
}

/// The one node of such a problem.
pub(crate) fn graph(problem: &Problem) -> Graph {
    let Params { kind, numbers: [first, second], mode } = Params::of(&problem.case);
    let (op, out) = (Op::of_ggml(kind).expect("every kind is in the table"), problem.outputs[0].layout);
    let params = match op {
        Op::Scale | Op::Clamp => NodeParams::NONE.with_real(0, first).with_real(1, second),
        Op::Norm => NodeParams::NONE.with_real(0, first),
        Op::Concat | Op::Argsort => NodeParams::NONE.with_int(0, mode as i32),
        _ => NodeParams::NONE,
    };
    let mut builder = Builder::new(&problem.case, &problem.inputs);
    let sources: Vec<usize> = problem.inputs.iter().map(|input| builder.operand(&input.name)).collect();
    let result = builder.node_as(op, &sources, params, out.dtype, out.shape);
    builder.finish(result)
}
