//! Large products, which are checked by projection.

use conform_ops::{Case, Problem};
use conform_reference::{Reference, Ruling};

const M: usize = 1000;
const N: usize = 530;

fn bytes(values: &[f32]) -> [Vec<u8>; 1] {
    [values.iter().flat_map(|value| value.to_le_bytes()).collect()]
}

/// The product, summed in order in f32, which is the noisiest that f32 gets.
fn in_f32(problem: &Problem) -> Vec<f32> {
    let decode = |slot: usize, round| {
        let input = &problem.inputs[slot];
        conform_reference::decode(input.layout.dtype, input.bytes(round))
            .into_iter()
            .map(|v| v as f32)
            .collect::<Vec<_>>()
    };
    let (w, mut out) = (decode(0, 0), Vec::new());
    let columns: Vec<Vec<f32>> =
        (0..2048).map(|column| w.iter().skip(column).step_by(2048).copied().collect()).collect();
    for token in (0..problem.rounds()).flat_map(|round| decode(1, round)).collect::<Vec<_>>().chunks(2048) {
        let mut sums = vec![0.0; M];
        for (x, column) in token.iter().zip(&columns).filter(|(x, _)| **x != 0.0) {
            sums.iter_mut().zip(column).for_each(|(sum, w)| *sum += w * x);
        }
        out.extend(sums);
    }
    out
}

#[test]
fn a_right_answer_is_cleared_and_any_other_is_judged_in_full() {
    let problem = format!("mul_mat/type=q4_K,m={M},n={N},k=2048,data=exact").parse::<Case>().unwrap().generate(1);
    let (reference, right) = (Reference::new(&problem), in_f32(&problem));
    let cleared = reference.judge(&bytes(&right));
    assert!(cleared.ruling == Ruling::Pass && cleared.extent.unwrap().contains("projection"));
    assert!(reference.values()[0].iter().zip(&right).all(|(want, got)| (want - f64::from(*got)).abs() < 1e-2));

    // Token 77 is not among those that are sampled. Its dense outputs are about 20, and its sparse ones about 2.
    let (sparse, dense) = (77 * M, right.len() - N * M + 77 * M);
    let changed = |change: &dyn Fn(&mut [f32])| {
        let mut answer = right.clone();
        change(&mut answer);
        reference.judge(&bytes(&answer))
    };
    for wrong in [
        changed(&|out| out[dense + M - 1] = f32::NAN),
        changed(&|out| out[dense + 500] += 20.0),
        changed(&|out| out[sparse + 3] += 1.0 / 512.0),
        changed(&|out| out.swap(sparse + 3, sparse + 6)),
        changed(&|out| out[sparse..][..M].iter_mut().for_each(|value| *value *= 1.001)),
    ] {
        assert!(matches!(wrong.ruling, Ruling::Fail(_)) && wrong.worst.index[1] == 77, "{wrong:?}");
    }
    // A tenth of what the contract allows one value is already more than a projection clears.
    let coarse = changed(&|out| out[dense + 500] += 0.05);
    assert_eq!((coarse.ruling, coarse.extent), (Ruling::Pass, None));
}
