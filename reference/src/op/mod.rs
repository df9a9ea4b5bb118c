//! Each op in f64.

mod gdn;
mod mul_mat;

use conform_ops::{Op, Problem};

use crate::Judgement;

/// The right answer to one problem.
pub(crate) trait Oracle: Send + Sync {
    /// The values of each output, round after round.
    fn values(&self) -> Vec<Vec<f64>>;

    /// Judges values in that same order.
    fn judge(&self, got: &[Vec<f64>]) -> Judgement;
}

pub(crate) fn oracle(problem: &Problem) -> Box<dyn Oracle> {
    match problem.case.op() {
        Op::MulMat => Box::new(mul_mat::Product::of(problem)),
        Op::Gdn => Box::new(gdn::Scan::of(problem)),
    }
}
