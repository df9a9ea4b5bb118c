//! How limits on noise grow with the number of values that have been judged.
//!
//! A limit on noise is passed by chance now and then: by one value with a probability of at most `p = exp(-3z)`, where `z` is
//! [`ELEMENT_SIGMAS`]. For the `N = 10^7` values of a suite that makes `pN = 4e-4`, and for 10^11 it would make four alarms.
//!
//! So the `i`-th value past those gets `z + 2 ln(i / N) / 3` deviations, which it passes with a probability of `p (N / i)²`.
//! These add up to `pN` however many follow, and a hunt of any length has twice the risk of one suite. The limits of pools and
//! of the gain grow by the same factor. Their tails are Gaussian and fall faster, and there are fewer of them than values.

use conform_ops::Op;

use super::ELEMENT_SIGMAS;

const SUITE_VALUES: f64 = 1e7;

/// The factor on a limit that chance does not pass, once so many values have been judged. It is 1 for an op whose limits
/// are bounds, which chance never passes.
pub fn growth(op: Op, values: f64) -> f64 {
    let has_noise = matches!(op, Op::MulMat | Op::MulMatId | Op::MoeFfn | Op::FlashAttn | Op::MulMatFused);
    let more = 2.0 / 3.0 * (values / SUITE_VALUES).max(1.0).ln();
    if has_noise { 1.0 + more / ELEMENT_SIGMAS } else { 1.0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_risk_of_any_number_of_values_is_that_of_two_suites() {
        let risk = |values: f64| (-3.0 * ELEMENT_SIGMAS * growth(Op::MulMat, values)).exp();
        let steps = std::iter::successors(Some(1.0), |values| Some(values * 1.01)).take_while(|values| *values < 1e15);
        let whole: f64 = steps.map(|values| risk(values) * values * 0.01).sum();
        assert!((1.9..2.1).contains(&(whole / (risk(1.0) * SUITE_VALUES))), "{whole}");
    }
}
