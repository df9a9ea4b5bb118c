//! Rows written into a cache. Any valid quantization passes, so the judge compares what the cache decodes to.

use conform_ops::Problem;

use super::{Oracle, by_round};
use crate::{
    decode,
    precision::{exact, storage},
};

pub(super) fn oracle(problem: &Problem) -> impl Oracle + use<> {
    let cache = problem.outputs[0].layout;
    let ([d, kv, ..], n) = (cache.shape, problem.inputs[1].layout.shape[0]);
    by_round(problem, ["column", "cell", "sequence", ""], |round| {
        // Poison decodes to NaN in every type, and the other rows must keep it.
        let mut out = vec![exact(f64::NAN); cache.elements()];
        let x = decode::flat(&problem.inputs[0], round);
        for (index, (row, id)) in x.chunks(d).zip(decode::flat(&problem.inputs[1], round)).enumerate() {
            let stored = row.chunks(cache.dtype.block_len()).flat_map(|block| storage::quantized(cache.dtype, block));
            out[(index / n * kv + id as usize) * d..].iter_mut().zip(stored).for_each(|(slot, value)| *slot = value);
        }
        out
    })
}
