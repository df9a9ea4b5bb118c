//! What the judge's tests share.
#![allow(dead_code, reason = "each test file uses a part")]

use conform_ops::{Case, DType, Input, Output, Problem};
use conform_reference::{Judgement, Reference, decode};
use half::{bf16, f16};
use proptest::test_runner::{Config, RngSeed};

pub fn problem(id: &str, seed: u64) -> Problem {
    id.parse::<Case>().unwrap_or_else(|error| panic!("{id}: {error}")).generate(seed)
}

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// The rows of an input in a round.
pub fn rows(input: &Input, round: usize) -> Vec<Vec<f32>> {
    let row = |index| decode(input.layout.dtype, &input.bytes(round)[input.layout.row(index)]);
    (0..input.layout.rows()).map(|index| row(index).into_iter().map(|value| value as f32).collect()).collect()
}

pub fn bytes(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

/// Judges the values of an op with one f32 output.
pub fn judge(problem: &Problem, values: &[f32]) -> Judgement {
    Reference::new(problem).judge(&[bytes(values)])
}

/// The right answer of such an op, rounded.
pub fn right(problem: &Problem) -> Vec<f32> {
    Reference::new(problem).values()[0].iter().map(|&value| value as f32).collect()
}

/// The problem with one input's bytes changed in every round.
pub fn tampered(problem: &Problem, slot: usize, change: impl Fn(&mut [u8])) -> Problem {
    let input = &problem.inputs[slot];
    let rounds = (0..problem.rounds()).filter(|&round| input.changes_in(round));
    let mut versions: Vec<Vec<u8>> = rounds.map(|round| input.bytes(round).to_vec()).collect();
    versions.iter_mut().for_each(|bytes| change(bytes));
    let mut problem = problem.clone();
    problem.inputs[slot] = Input::new(&input.name, input.layout, versions);
    problem
}

/// Values of each output as its bytes. NaN becomes poison, as in what a kernel leaves unwritten.
pub fn answer(problem: &Problem, values: &[Vec<f64>]) -> Vec<Vec<u8>> {
    let encode = |dtype: DType, value: f64| match dtype {
        _ if value.is_nan() => Output::POISON.to_le_bytes()[..dtype.block_bytes()].to_vec(),
        DType::F32 => (value as f32).to_le_bytes().to_vec(),
        DType::F16 => f16::from_f64(value).to_le_bytes().to_vec(),
        DType::BF16 => bf16::from_f64(value).to_le_bytes().to_vec(),
        DType::I32 => (value as i32).to_le_bytes().to_vec(),
        other => panic!("{other} comes in blocks"),
    };
    let outputs = problem.outputs.iter().zip(values);
    outputs
        .map(|(output, values)| values.iter().flat_map(|&value| encode(output.layout.dtype, value)).collect())
        .collect()
}

pub fn to_f16(value: f32) -> f32 {
    f16::from_f32(value).to_f32()
}

/// An `exp` that is cut to 13 bits.
pub fn native_exp(x: f32) -> f32 {
    f32::from_bits(x.exp().to_bits() & !0x7FF)
}
