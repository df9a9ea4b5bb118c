//! Rows of a table, decoded.

use conform_ops::Problem;

use super::{Oracle, by_round};
use crate::{
    decode::{self, GROUP},
    precision::storage,
};

pub(super) fn oracle(problem: &Problem) -> impl Oracle + use<> {
    let table = &problem.inputs[0];
    let ([k, m, ..], n) = (table.layout.shape, problem.inputs[1].layout.shape[0]);
    by_round(problem, ["column", "token", "batch", ""], |round| {
        decode::flat(&problem.inputs[1], round).into_iter().enumerate().flat_map(move |(index, id)| {
            let (mut values, mut offsets) = (vec![0.0; k], vec![0.0; k.div_ceil(GROUP)]);
            decode::row(table, round, index / n * m + id as usize, &mut values, &mut offsets);
            (0..k).map(move |at| storage::decoded(table.layout.dtype, values[at], offsets[at / GROUP]))
        })
    })
}
