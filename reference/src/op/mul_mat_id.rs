//! Products in which each row of the output has its own expert.

use conform_ops::{Input, Problem};

use super::mul_mat::{Product, Shape};
use crate::decode;

/// `experts` names the expert of each row of the output `[m, used, n]`, round after round.
pub(crate) fn product(w: &Input, x: &Input, used: usize, experts: &[usize]) -> Product {
    let (per_token, n) = (x.layout.rows() / tokens(x), tokens(x));
    let shape = Shape {
        sizes: [w.layout.shape[1], used, n, 1],
        axes: ["row", "place", "token", ""],
        rounds: experts.len() / (used * n),
    };
    Product::new(w, x, shape, |round, row| {
        (row / used * per_token + row % used % per_token, experts[round * used * n + row])
    })
}

fn tokens(x: &Input) -> usize {
    x.layout.shape[2]
}

pub(super) fn oracle(problem: &Problem) -> Product {
    let ids = &problem.inputs[2];
    let experts: Vec<usize> =
        (0..problem.rounds()).flat_map(|round| decode::flat(ids, round)).map(|id| id as usize).collect();
    let mut product = product(&problem.inputs[0], &problem.inputs[1], ids.layout.shape[0], &experts);
    product.fit_to(&problem.case);
    product
}
