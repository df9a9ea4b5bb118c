//! `x / max(|x|, eps)`.

use conform_ops::{Problem, l2_norm::epsilon};

use super::{Oracle, by_round};
use crate::{
    decode,
    precision::{Bounded, exact},
};

pub(super) fn oracle(problem: &Problem) -> impl Oracle + use<> {
    let eps = f64::from(epsilon(&problem.case));
    by_round(problem, ["column", "head", "token", "sequence"], |round| {
        let x = decode::flat(&problem.inputs[0], round);
        let normalized = x.chunks(problem.inputs[0].layout.shape[0]).flat_map(|row| {
            // Kernels may clamp the square, and so take a root of it in any case.
            let length = Bounded::sum(row.iter().map(|&x| exact(x) * exact(x))).clamp(eps * eps, f64::MAX).sqrt();
            row.iter().map(move |&x| exact(x) / length)
        });
        normalized.collect()
    })
}
