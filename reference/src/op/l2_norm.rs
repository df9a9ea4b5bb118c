//! `x / max(|x|, eps)`.

use conform_ops::{Problem, l2_norm::epsilon};

use super::{Oracle, by_round};
use crate::{decode, precision::Bounded};

pub(crate) fn normalized(row: &[Bounded], eps: f32) -> impl Iterator<Item = Bounded> {
    // Kernels may clamp the square, and so take a root of it in any case.
    let length = Bounded::sum(row.iter().map(|&x| x * x)).clamp(f64::from(eps).powi(2), f64::MAX).sqrt();
    row.iter().map(move |&x| x / length)
}

pub(super) fn oracle(problem: &Problem) -> impl Oracle + use<> {
    by_round(problem, ["column", "head", "token", "sequence"], |round| {
        let x = decode::exactly(&problem.inputs[0], round);
        x.chunks(problem.inputs[0].layout.shape[0])
            .flat_map(|row| normalized(row, epsilon(&problem.case)))
            .collect::<Vec<_>>()
    })
}
