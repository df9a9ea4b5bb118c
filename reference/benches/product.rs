//! Times the reference on one large product, for `ci/benchmark`. Prints a name and seconds on each line.
//!
//! Usage: `cargo bench -p conform-reference --bench product -- [TYPE M N K]`

use std::time::Instant;

use conform_ops::{Case, Input, Problem};
use conform_reference::{Class, Reference, Ruling, decode};

/// Prints the best of three runs.
fn timed<T>(name: &str, work: impl Fn() -> T) -> T {
    let once = || (Instant::now(), work(), Instant::now());
    let runs = [(); 2].map(|()| {
        let (start, _, end) = once();
        end - start
    });
    let (start, result, end) = once();
    println!("{name} {}", runs.into_iter().fold(end - start, Ord::min).as_secs_f64());
    result
}

fn bytes(values: Vec<Vec<f64>>) -> Vec<u8> {
    values[0].iter().flat_map(|&value| (value as f32).to_le_bytes()).collect()
}

/// The problem that a kernel solves once it has quantized activations in blocks of 32, as those of GPUs do.
fn with_8_bit_activations(problem: &Problem) -> Problem {
    let (mut rounded, x) = (problem.clone(), &problem.inputs[1]);
    let mut values = decode(x.layout.dtype, x.bytes(0));
    for block in values.chunks_mut(32) {
        let step = block.iter().fold(0.0, |largest, value| value.abs().max(largest)) / 127.0;
        block.iter_mut().for_each(|value| *value = (*value / step).round() * step);
    }
    rounded.inputs[1] = Input::new("x", x.layout, vec![bytes(vec![values])]);
    rounded
}

fn main() {
    let words: Vec<String> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let word = |index: usize, default| words.get(index).map_or(default, String::as_str);
    let id =
        format!("mul_mat/type={},m={},n={},k={}", word(0, "q4_K"), word(1, "8192"), word(2, "9000"), word(3, "2048"));
    let problem = id.parse::<Case>().expect("a product").generate(0);
    let reference = Reference::new(&problem);
    let answer = bytes(timed("compute", || reference.values()));
    let coarse = bytes(Reference::new(&with_8_bit_activations(&problem)).values());
    let check = |answer: &[u8], loosest| {
        assert_eq!(Reference::new(&problem).judge_within(&[answer], loosest).ruling, Ruling::Pass)
    };
    timed("check", || check(&answer, Class::LOOSEST));
    timed("check-8-bit", || check(&coarse, Class::LOOSEST));
    // No projection can vouch for the limits of f32.
    timed("check-in-full", || check(&answer, Class::F32));
}
