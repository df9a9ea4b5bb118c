//! Large products, which are checked by projection. It must clear right kernels, and nothing that the judge would not.

mod support;

use conform_ops::Problem;
use conform_reference::{Cause, Class, Judgement, Reference, Ruling};
use support::*;

const M: usize = 1000;
const N: usize = 530;
const K: usize = 2048;
/// It is not among those that are sampled.
const TOKEN: usize = 77;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Kernel {
    F32,
    /// In blocks of this length, with a step in f16.
    Q8(usize),
    /// Operands in f16, and an f16 accumulator that takes 16 terms at a time, as matrix cores do.
    F16,
}

fn product(kernel: Kernel, problem: &Problem) -> Vec<f32> {
    let round = |value: f32| if kernel == Kernel::F16 { to_f16(value) } else { value };
    let weights = rows(&problem.inputs[0], 0);
    let columns: Vec<Vec<f32>> = (0..K).map(|column| weights.iter().map(|row| round(row[column])).collect()).collect();
    let mut out = Vec::new();
    for mut token in (0..problem.rounds()).flat_map(|round| rows(&problem.inputs[1], round)) {
        if let Kernel::Q8(len) = kernel {
            for block in token.chunks_mut(len) {
                let step = block.iter().fold(1e-30, |largest, x| x.abs().max(largest)) / 127.0;
                block.iter_mut().for_each(|x| *x = (*x / step).round() * to_f16(step));
            }
        }
        let mut sums = vec![0.0; M];
        for (xs, columns) in token.chunks(16).zip(columns.chunks(16)) {
            for (x, column) in xs.iter().map(|x| round(*x)).zip(columns).filter(|(x, _)| *x != 0.0) {
                sums.iter_mut().zip(column).for_each(|(sum, w)| *sum += w * x);
            }
            sums.iter_mut().for_each(|sum| *sum = round(*sum));
        }
        out.extend(sums);
    }
    out
}

fn case(data: &str) -> Problem {
    problem(&format!("mul_mat/type=q4_K,m={M},n={N},k={K},data={data}"), 1)
}

/// How many tokens were judged value by value.
fn judged(judgement: &Judgement) -> usize {
    judgement.extent.as_ref().unwrap().split(' ').next().unwrap().parse().unwrap_or(usize::MAX)
}

#[test]
fn kernels_of_every_precision_are_cleared() {
    for (data, kernel, class) in [
        ("normal", Kernel::F32, Class::F32),
        ("normal", Kernel::Q8(32), Class::Q8Activations),
        ("normal", Kernel::F16, Class::F16Accumulator),
        ("outliers", Kernel::Q8(256), Class::Q8Activations),
        ("exact", Kernel::Q8(256), Class::Q8Activations),
        ("exact", Kernel::F16, Class::F16Accumulator),
    ] {
        let problem = case(data);
        let judgement = judge(&problem, &product(kernel, &problem));
        assert!(judgement.ruling == Ruling::Pass && judgement.class <= Some(class), "{data} {kernel:?}: {judgement:?}");
        assert!(judged(&judgement) <= 40 * problem.rounds(), "{data} {kernel:?}: {judgement:?}");
    }
}

#[test]
fn what_is_just_beyond_the_contract_is_not_cleared() {
    let problem = case("normal");
    let (reference, right) = (Reference::new(&problem), product(Kernel::Q8(32), &problem));
    let rights = reference.tolerances(0).remove(0).rights;
    let wrong_by = |share: f64, places: &mut dyn Iterator<Item = usize>| {
        let mut answer = right.clone();
        for (count, at) in places.enumerate() {
            let sign = if count.count_ones() % 2 == 0 { 1.0 } else { -1.0 };
            answer[at] = (rights[at].value + sign * share * rights[at].limit) as f32;
        }
        reference.judge(&[bytes(&answer)])
    };
    for (token, row) in (1..N).step_by(47).zip((3..M).step_by(89)) {
        let wrong = wrong_by(1.02, &mut [token * M + row].into_iter());
        assert!(matches!(wrong.ruling, Ruling::Fail(_)) && wrong.worst.index == [row, token, 0, 0], "{wrong:?}");
    }
    // Values that are wrong only together: a token's, a tile's, and those of one row of weights between sampled tokens.
    let tile = &mut (80..96).flat_map(|token| token * M + 32..token * M + 48);
    let row = &mut (0..N).filter(|token| (0..16).all(|at| at * (N - 1) / 15 != *token)).map(|token| token * M + 5);
    for wrong in [wrong_by(0.4, &mut (TOKEN * M..(TOKEN + 1) * M)), wrong_by(0.4, tile), wrong_by(0.4, row)] {
        assert!(matches!(wrong.ruling, Ruling::Fail(_)), "{wrong:?}");
    }
    assert_eq!(wrong_by(0.95, &mut [TOKEN * M].into_iter()).ruling, Ruling::Pass);
    let strict = reference.judge_within(&[bytes(&right)], Class::F16Operands);
    assert_eq!(strict.ruling, Ruling::Fail(Cause::LowPrecision));
}

#[test]
fn exact_data_shows_one_wrong_bit() {
    let problem = case("exact");
    let (reference, right) = (Reference::new(&problem), product(Kernel::F32, &problem));
    assert!(reference.values()[0].iter().zip(&right).all(|(want, got)| (want - f64::from(*got)).abs() < 1e-2));

    // Its dense outputs are about 20, and its sparse ones about 2.
    let (sparse, dense) = (TOKEN * M, right.len() - N * M + TOKEN * M);
    let changed = |change: &dyn Fn(&mut [f32])| {
        let mut answer = right.clone();
        change(&mut answer);
        reference.judge(&[bytes(&answer)])
    };
    for wrong in [
        changed(&|out| out[dense + M - 1] = f32::NAN),
        changed(&|out| out[dense + 500] += 20.0),
        changed(&|out| out[sparse + 3] += 1.0 / 512.0),
        changed(&|out| out.swap(sparse + 3, sparse + 6)),
        changed(&|out| out[sparse..][..M].iter_mut().for_each(|value| *value *= 1.001)),
    ] {
        assert!(matches!(wrong.ruling, Ruling::Fail(_)) && wrong.worst.index[1] == TOKEN, "{wrong:?}");
    }
}

#[test]
fn a_wrong_answer_is_told_from_a_sample() {
    let problem = case("normal");
    let (reference, mut answer) = (Reference::new(&problem), right(&problem));
    answer[500 * M..520 * M].fill(0.0);
    let extent = reference.judge(&[bytes(&answer)]).extent.unwrap();
    assert!(extent.contains("20 tokens") && extent.contains("token 500 to 519 of 530"), "{extent}");
    answer[512 * M..].fill(f32::from_bits(conform_ops::Output::POISON));
    assert_eq!(reference.judge(&[bytes(&answer)]).ruling, Ruling::Fail(Cause::UnwrittenOutput));
}
