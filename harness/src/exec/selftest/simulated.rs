//! Faults in the ops of the table and in fused groups, which our own kernels do not have.
//!
//! Each is a simulated kernel. It gives the reference's answer to the problem as the faulty kernel would read it, or computes
//! a function by a careless formula. Most are reached only by some shapes, views or values, and a case must find those.

use conform_ops::{DType, Input, Keys, Layout, Op, Output, Problem, keys};
use conform_reference::{Reference, decode};
use serde_bytes::ByteBuf;

/// The values that a kernel writes, or `None` if the problem does not reach its fault.
type Kernel = fn(&Problem) -> Option<Vec<f64>>;

pub(super) struct Simulated {
    pub ops: &'static [Op],
    pub kind: &'static str,
    pub name: &'static str,
    kernel: Kernel,
}

const fn fault(ops: &'static [Op], kind: &'static str, name: &'static str, kernel: Kernel) -> Simulated {
    Simulated { ops, kind, name, kernel }
}

pub(super) const FAULTS: &[Simulated] = &[
    fault(
        &[Op::Add, Op::Softplus, Op::Pad, Op::Concat, Op::AddChain],
        "tail or tile edge",
        "a long row's last part of 32 is left out",
        lose_tail,
    ),
    fault(
        &[Op::Mul, Op::Norm, Op::Argsort, Op::SumRows, Op::NormFused],
        "index or grid limit",
        "rows past 65,535 are left out",
        lose_rows,
    ),
    fault(&[Op::Add, Op::AddId, Op::Concat, Op::UnaryMul], "stride or view", "y is taken for contiguous", |problem| {
        misread(problem, "y", |own| Layout { strides: Layout::contiguous(own.dtype, own.shape).strides, ..own })
    }),
    fault(
        &[Op::Cont, Op::Mean, Op::Sigmoid, Op::RopeFused],
        "stride or view",
        "x has no gap between matrices",
        |problem| {
            misread(problem, "x", |own| {
                let [element, row, matrix, outer] = own.strides;
                Layout { strides: [element, row, matrix.min(row * own.shape[1]), outer], ..own }
            })
        },
    ),
    fault(
        &[Op::Scale, Op::SolveTri, Op::MoeReduce],
        "stride or view",
        "the first operand's offset is ignored",
        |problem| misread(problem, &problem.inputs[0].name, |own| Layout { offset: 0, ..own }),
    ),
    fault(
        &[Op::Mul, Op::Div, Op::NormFused, Op::MulChain],
        "head mapping",
        "a repeated y gives only its first matrix",
        |problem| {
            let whole = problem.outputs[0].layout.shape[2];
            misread(problem, "y", |mut own| {
                own.strides[2] *= usize::from(own.shape[2] == whole);
                own
            })
        },
    ),
    fault(&[Op::Cpy, Op::Cumsum, Op::TopK, Op::AddAdd], "f16 range", "x saturates at the largest f16", |problem| {
        with_x(problem, |value| value.clamp(-65504.0, 65504.0))
    }),
    fault(&[Op::Sqrt, Op::Repeat, Op::Snake], "f16 range", "x is flushed to zero below the least f16", |problem| {
        with_x(problem, |value| if value.abs() < 6e-8 { 0.0 } else { value })
    }),
    fault(&[Op::Softplus], "wrong formula", "the exponential overflows", |problem| {
        function(problem, |x| x.exp().ln_1p())
    }),
    fault(&[Op::Tanh], "wrong formula", "a quotient of two exponentials", |problem| {
        function(problem, |x| if x < 1.0 { x.tanh() } else { ((2.0 * x).exp() - 1.0) / ((2.0 * x).exp() + 1.0) })
    }),
    fault(&[Op::Round], "wrong formula", "halves go to the even number", |problem| {
        function(problem, f32::round_ties_even)
    }),
    fault(&[Op::Scale], "wrong formula", "the bias is ignored", |problem| as_if(problem, keys![bias = 0])),
    fault(&[Op::Pad], "wrong formula", "wrapping is ignored", |problem| as_if(problem, keys![with = "zeros"])),
    fault(&[Op::Norm, Op::NormFused], "wrong formula", "epsilon is always 1e-5", |problem| {
        as_if(problem, keys![eps = 1e-5])
    }),
    fault(&[Op::NormFused], "fusion", "the addition after the product is lost", |problem| {
        as_if(having(problem, "then", "mul_add")?, keys![then = "mul"])
    }),
    fault(&[Op::UnaryMul], "fusion", "sigmoid is taken for silu", |problem| {
        as_if(having(problem, "function", "sigmoid")?, keys![function = "silu"])
    }),
    fault(&[Op::MulMatFused], "fusion", "geglu is taken for swiglu", |problem| {
        as_if(having(problem, "join", "geglu")?, keys![join = "swiglu"])
    }),
];

impl Simulated {
    /// Its output, if the problem reaches the fault and has a result of 32-bit values.
    pub fn answer(&self, problem: &Problem) -> Option<ByteBuf> {
        encoded(problem, &(self.kernel)(problem)?)
    }
}

/// The output of a kernel that has no fault.
pub(super) fn sound_answer(problem: &Problem) -> Option<ByteBuf> {
    encoded(problem, &right(problem)?)
}

/// A value that a kernel leaves as it was.
const UNWRITTEN: f64 = f64::MAX;

fn encoded(problem: &Problem, values: &[f64]) -> Option<ByteBuf> {
    if problem.outputs[0].layout.dtype == DType::F16 && !values.contains(&UNWRITTEN) {
        return Some(
            values.iter().flat_map(|value| half::f16::from_f64(*value).to_le_bytes()).collect::<Vec<u8>>().into(),
        );
    }
    let dtype = Some(problem.outputs[0].layout.dtype).filter(|dtype| matches!(dtype, DType::F32 | DType::I32))?;
    let word = |value: &f64| match dtype {
        _ if *value == UNWRITTEN => Output::POISON.to_le_bytes(),
        DType::I32 => (*value as i32).to_le_bytes(),
        _ => (*value as f32).to_le_bytes(),
    };
    Some(ByteBuf::from(values.iter().flat_map(word).collect::<Vec<u8>>()))
}

fn right(problem: &Problem) -> Option<Vec<f64>> {
    Reference::checked(problem).ok()?.values().pop()
}

fn having<'a>(problem: &'a Problem, key: &str, value: &str) -> Option<&'a Problem> {
    (problem.case.get(key)?.to_string() == value).then_some(problem)
}

fn lose_tail(problem: &Problem) -> Option<Vec<f64>> {
    let len = Some(problem.outputs[0].layout.shape[0]).filter(|len| *len > 256 && len % 32 > 0)?;
    let mut values = right(problem)?;
    values.chunks_mut(len).for_each(|row| row[len - len % 32..].fill(UNWRITTEN));
    Some(values)
}

fn lose_rows(problem: &Problem) -> Option<Vec<f64>> {
    const ROWS: usize = 65_535;
    let layout = Some(problem.outputs[0].layout).filter(|layout| layout.shape[1] > ROWS)?;
    let mut values = right(problem)?;
    values
        .chunks_mut(layout.shape[0] * layout.shape[1])
        .for_each(|matrix| matrix[layout.shape[0] * ROWS..].fill(UNWRITTEN));
    Some(values)
}

/// The answer with one input in place of another, whose rounds `bytes` gives.
fn with_input(problem: &Problem, old: &Input, layout: Layout, bytes: impl Fn(usize) -> Vec<u8>) -> Option<Vec<f64>> {
    let new = Input::new(&old.name, layout, (0..problem.rounds()).map(bytes).collect());
    let inputs = problem.inputs.iter().map(|input| if input.name == old.name { new.clone() } else { input.clone() });
    right(&Problem { inputs: inputs.collect(), ..problem.clone() })
}

/// The answer of a kernel that finds an operand's elements by other strides.
fn misread(problem: &Problem, name: &str, mistake: impl Fn(Layout) -> Layout) -> Option<Vec<f64>> {
    let input = problem.input(name).filter(|_| !problem.case.is_in_place())?;
    let mistaken = Some(mistake(input.layout)).filter(|mistaken| *mistaken != input.layout)?;
    let dense = Layout::contiguous(mistaken.dtype, mistaken.shape);
    with_input(problem, input, dense, |round| mistaken.gather(input.bytes(round)))
}

fn plain_x(problem: &Problem) -> Option<&Input> {
    problem.input("x").filter(|x| x.layout.dtype == DType::F32 && !problem.case.is_in_place())
}

fn floats(input: &Input, round: usize) -> impl Iterator<Item = f32> + use<> {
    decode(DType::F32, &input.dense(round)).into_iter().map(|value| value as f32)
}

/// The answer of a kernel that changes each value of `x` as it loads it.
fn with_x(problem: &Problem, load: fn(f32) -> f32) -> Option<Vec<f64>> {
    let x = plain_x(problem).filter(|x| floats(x, 0).any(|value| load(value) != value))?;
    let dense = Layout::contiguous(DType::F32, x.layout.shape);
    with_input(problem, x, dense, |round| floats(x, round).map(load).flat_map(f32::to_le_bytes).collect())
}

fn function(problem: &Problem, formula: fn(f32) -> f32) -> Option<Vec<f64>> {
    Some(floats(plain_x(problem)?, 0).map(formula).map(f64::from).collect())
}

/// The answer of a kernel that takes the case for another, on the same data.
fn as_if(problem: &Problem, keys: Keys) -> Option<Vec<f64>> {
    let case = problem.case.varied(&keys).ok().filter(|case| *case != problem.case)?;
    right(&Problem { case, ..problem.clone() })
}
