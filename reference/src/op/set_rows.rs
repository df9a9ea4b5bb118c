//! Rows written into a cache. Any valid quantization passes, so the judge compares what the cache decodes to.

use conform_ops::{DType, Output, Problem};

use super::{Oracle, by_round};
use crate::{
    decode,
    precision::{Bounded, exact, storage},
};

pub(super) fn oracle(problem: &Problem) -> impl Oracle + use<> {
    let (cache, [n, id_seqs, id_outer, _]) = (problem.outputs[0].layout, problem.inputs[1].layout.shape);
    let ([d, kv, seqs, _], is_cache) = (cache.shape, DType::CACHE.contains(&cache.dtype));
    let parts = by_round(problem, ["column", "cell", "sequence", "outer"], |round| {
        // The other rows must keep their poison, which is NaN in every type of cache.
        let poison =
            || decode(cache.dtype, &Output::POISON.to_le_bytes().repeat(cache.bytes().div_ceil(4))[..cache.bytes()]);
        let mut out =
            if is_cache { vec![exact(f64::NAN); cache.elements()] } else { poison().into_iter().map(exact).collect() };
        let [x, ids] = [0, 1].map(|slot| decode::flat(&problem.inputs[slot], round));
        for (index, row) in x.chunks(d).enumerate() {
            let matrix = index / n;
            let id = ids[(matrix / seqs % id_outer * id_seqs + matrix % seqs % id_seqs) * n + index % n];
            // A slab of a cache does not have the rows of the others.
            if !(0.0..kv as f64).contains(&id) {
                continue;
            }
            let stored: Vec<Bounded> = match is_cache {
                true => row
                    .chunks(cache.dtype.block_len())
                    .flat_map(|block| storage::quantized(cache.dtype, block))
                    .collect(),
                false => storage::searched(cache.dtype, row).collect(),
            };
            out[(matrix * kv + id as usize) * d..][..d].copy_from_slice(&stored);
        }
        out
    });
    parts.into_iter().map(|part| if is_cache { part } else { part.on_row_norms() }).collect::<Vec<_>>()
}
