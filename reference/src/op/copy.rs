//! A copy changes nothing.

use conform_ops::Problem;

use super::{Oracle, by_round};
use crate::{decode, precision::exact};

pub(super) fn oracle(problem: &Problem) -> impl Oracle + use<> {
    by_round(problem, ["column", "row", "", ""], |round| {
        decode::flat(&problem.inputs[0], round).into_iter().map(exact).collect()
    })
}
