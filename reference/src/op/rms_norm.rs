//! `x / sqrt(mean(x²) + eps)`, and the ops that are fused with it.

use conform_ops::{Problem, rms_norm::epsilon};

use super::{Oracle, by_round};
use crate::{
    decode,
    precision::{Bounded, exact},
};

pub(super) fn oracle(problem: &Problem) -> impl Oracle + use<> {
    let d = problem.inputs[0].layout.shape[0];
    by_round(problem, ["column", "head", "token", "sequence"], |round| {
        let [weight, addend] = ["weight", "addend"].map(|name| decode::named(problem, name, round));
        let mut out = Vec::new();
        for row in decode::flat(&problem.inputs[0], round).chunks(d) {
            let mean = Bounded::sum(row.iter().map(|&x| exact(x) * exact(x))) / exact(d as f64);
            let root = (mean + exact(epsilon(&problem.case))).sqrt();
            for (column, &x) in row.iter().enumerate() {
                let scaled = weight.iter().fold(exact(x) / root, |value, weight| value * exact(weight[column]));
                out.push(addend.iter().fold(scaled, |value, addend| value + exact(addend[out.len()])));
            }
        }
        out
    })
}
