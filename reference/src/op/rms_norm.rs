//! `x / sqrt(mean(x²) + eps)`, and the ops that are fused with it.

use conform_ops::{Problem, rms_norm::epsilon};

use super::{Oracle, by_round};
use crate::{
    decode,
    precision::{Bounded, exact},
};

pub(crate) fn normalized(row: &[Bounded], eps: f32) -> impl Iterator<Item = Bounded> {
    let mean = Bounded::sum(row.iter().map(|&x| x * x)) / exact(row.len() as f64);
    let root = (mean + exact(eps)).sqrt();
    row.iter().map(move |&x| x / root)
}

pub(super) fn oracle(problem: &Problem) -> impl Oracle + use<> {
    let d = problem.inputs[0].layout.shape[0];
    by_round(problem, ["column", "head", "token", "sequence"], |round| {
        let [weight, addend] = ["weight", "addend"].map(|name| decode::named(problem, name, round));
        let mut out = Vec::new();
        for row in decode::exactly(&problem.inputs[0], round).chunks(d) {
            for (column, value) in normalized(row, epsilon(&problem.case)).enumerate() {
                let scaled = weight.iter().fold(value, |value, weight| value * exact(weight[column]));
                out.push(addend.iter().fold(scaled, |value, addend| value + exact(addend[out.len()])));
            }
        }
        out
    })
}
