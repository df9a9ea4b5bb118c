//! Attention in tiles, with an online softmax, all in f32.
//!
//! A task takes a block of the queries that read one KV head, so each key is decoded once for all of them. Where that
//! leaves threads idle, as in decoding, the context is divided too and the parts are merged.

mod block;
mod online;

use block::Block;
use conform_ops::flash_attn::Params;
use online::Online;
use rayon::prelude::*;

use super::Call;
use crate::cpu::tensor::deal;

/// The most queries in a block.
const BLOCK_QUERIES: usize = 64;
/// Keys in a tile.
const TILE_KEYS: usize = 64;
/// The fewest keys that are worth a thread.
const PART_KEYS: usize = 256;

pub(super) fn run(call: &Call, out: &mut [f32]) {
    let (kernels, params, [q, k, v]) = (call.kernels, Params::of(call.case()), call.first());
    let ([_, n, heads, seqs], [_, kv, kv_heads, _]) = (q.layout.shape, k.layout.shape);
    let (ratio, sinks) = (heads / kv_heads, call.named("sinks").map(|sinks| sinks.floats(0)));
    // A group is the queries of one KV head of one sequence, token after token.
    let group_of = |row: usize| row / heads / n * kv_heads + row % heads / ratio;
    let mut groups = deal(out.chunks_mut(v.layout.shape[0]), seqs * kv_heads, group_of);
    let blocks = groups.len() * (n * ratio).div_ceil(BLOCK_QUERIES);
    let parts = rayon::current_num_threads().div_ceil(blocks);
    let part_keys = kv.div_ceil(parts).max(PART_KEYS).next_multiple_of(TILE_KEYS);
    groups.par_iter_mut().enumerate().for_each(|(group, rows)| {
        rows.par_chunks_mut(BLOCK_QUERIES).enumerate().for_each(|(index, rows)| {
            let first = index * BLOCK_QUERIES;
            let query = |member: usize| (member / ratio, group % kv_heads * ratio + member % ratio);
            let queries: Vec<_> = (first..first + rows.len()).map(query).collect();
            let block = Block::new(call, params, group, &queries);
            let attend = |start: usize| block.attend(start..kv.min(start + part_keys));
            // Merged in order, so that the answer does not depend on which thread ends first.
            let parts: Vec<Online> = (0..kv).into_par_iter().step_by(part_keys).map(attend).collect();
            let whole = parts.into_iter().reduce(|whole, part| whole.merge(kernels, &part)).expect("at least one key");
            for (member, (out, (_, head))) in rows.iter_mut().zip(&queries).enumerate() {
                whole.finish(kernels, member, sinks.map(|sinks| sinks[*head]), out);
            }
        });
    });
}
