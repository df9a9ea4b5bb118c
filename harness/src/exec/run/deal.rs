//! Deals a plan to several workers of one target, in runs of cases that keep its tests of history whole.

use conform_ops::{Case, Value};

/// A processor's workers. Each case has all its cores for its threads as it is, so more would only wait.
pub(super) const MAX_WORKERS: usize = 4;
/// A shorter plan is over before another worker has paid for its start.
const MIN_CASES: usize = 512;
/// A run within one op has at least so many cases.
const RUN: usize = 48;
/// A case with a size past this may leave something behind, which so many of the next ones are there to show.
const LARGE_SIZE: i64 = 8192;
const AFTERMATH: usize = 16;

fn is_large(case: &Case) -> bool {
    case.values().any(|(key, value)| key.role().is_extent() && *value > Value::Int(LARGE_SIZE))
}

/// The worker of each case. The first `in_order` stay together. It depends on nothing but its arguments, so a run repeats.
pub(super) fn deal(cases: &[Case], in_order: usize, workers: usize) -> Vec<usize> {
    let mut dealt = vec![0; cases.len()];
    if cases.len().saturating_sub(in_order) < MIN_CASES {
        return dealt;
    }
    let (mut worker, mut earliest_cut) = (0, RUN);
    for index in in_order.max(1)..cases.len() {
        let (last, case) = (&cases[index - 1], &cases[index]);
        if is_large(last) {
            earliest_cut = earliest_cut.max(index + AFTERMATH);
        }
        // Those of one shard differ only in their activations, as decoding and the next prompt do.
        let has_same_weights = last.shard(u64::MAX) == case.shard(u64::MAX);
        if index >= earliest_cut && !has_same_weights {
            (worker, earliest_cut) = ((worker + 1) % workers, index + RUN);
        }
        dealt[index] = worker;
    }
    dealt
}

#[cfg(test)]
mod tests {
    use conform_ops::{Op, Suite};

    use super::*;

    #[test]
    fn workers_get_even_shares_and_no_test_of_history_is_cut() {
        let cases = Suite::Standard.cases(Op::MulMat);
        let dealt = deal(&cases, 0, 2);
        let second: usize = dealt.iter().sum();
        assert!((0.4..0.6).contains(&(second as f64 / cases.len() as f64)), "{second} of {}", cases.len());
        let worker = |id: &str| dealt[cases.iter().position(|case| *case == id.parse().unwrap()).unwrap()];
        for dtype in conform_ops::DType::WEIGHTS {
            let turns =
                ["n=1", "n=33", "n=1,mag=1"].map(|turn| worker(&format!("mul_mat/type={dtype},m=96,k=512,{turn}")));
            assert_eq!(turns, [turns[0]; 3], "{dtype}");
        }
        for index in (0..cases.len() - AFTERMATH).filter(|&index| is_large(&cases[index])) {
            assert!(dealt[index..][..AFTERMATH].iter().all(|worker| *worker == dealt[index]), "{}", cases[index]);
        }
    }

    #[test]
    fn named_cases_stay_together() {
        let cases = Suite::Standard.cases(Op::MulMat);
        assert!(deal(&cases, cases.len(), 2).iter().all(|worker| *worker == 0));
        assert!(deal(&cases, 300, 2)[..300].iter().all(|worker| *worker == 0));
    }
}
