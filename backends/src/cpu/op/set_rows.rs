//! Rows written into a cache.

use rayon::prelude::*;

use super::{Call, TASK_VALUES};
use crate::cpu::format::encode;

pub(super) fn run(call: &Call, out: &mut [u8]) {
    let ([x, ids], cache) = (call.first(), call.problem.outputs[0].layout);
    let ([d, kv, ..], n) = (cache.shape, ids.layout.shape[0]);
    let mut moves: Vec<_> = (0..x.layout.rows()).map(|row| (row / n * kv + ids.id(row), row)).collect();
    // In the order of the cells, each can be split off what is left of the cache.
    moves.sort_unstable();
    let (mut cells, mut next) = (out.chunks_mut(cache.dtype.row_bytes(d)), 0);
    let take = |(cell, row): (usize, usize)| {
        let skipped = cell - std::mem::replace(&mut next, cell + 1);
        (row, cells.nth(skipped).expect("ids are distinct and within the cache"))
    };
    let moves: Vec<_> = moves.into_iter().map(take).collect();
    let moves = moves.into_par_iter().with_min_len(TASK_VALUES.div_ceil(d));
    moves.for_each(|(row, cell)| encode(cache.dtype, x.floats(row), cell));
}
