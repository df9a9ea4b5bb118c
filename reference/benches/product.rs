//! Times the reference on one large product, for `ci/benchmark`. Prints a name and seconds on each line.
//!
//! Usage: `cargo bench -p conform-reference --bench product -- [TYPE M N K]`

use std::time::Instant;

use conform_ops::{Case, Input, Problem};
use conform_reference::{Class, Reference, Ruling};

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

fn main() {
    let words: Vec<String> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let word = |index: usize, default| words.get(index).map_or(default, String::as_str);
    let id = format!(
        "mul_mat/type={},m={},n={},k={},data=exact",
        word(0, "q4_K"),
        word(1, "8192"),
        word(2, "9000"),
        word(3, "2048")
    );
    let mut problem: Problem = id.parse::<Case>().expect("a product").generate(0);
    // Only the last round is dense.
    let x = &problem.inputs[1];
    problem.inputs[1] = Input::new("x", x.layout, vec![x.bytes(problem.rounds() - 1).to_vec()]);

    let reference = Reference::new(&problem);
    let values = timed("compute", || reference.values());
    let answer: Vec<u8> = values[0].iter().flat_map(|&value| (value as f32).to_le_bytes()).collect();
    drop(values);
    let check = |loosest| assert_eq!(Reference::new(&problem).judge_within(&[&answer], loosest).ruling, Ruling::Pass);
    timed("check", || check(Class::LOOSEST));
    // No projection can vouch for the limits of f32.
    timed("check-in-full", || check(Class::F32));
}
