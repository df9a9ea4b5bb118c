//! One block of queries against a range of keys, a tile at a time.

use std::ops::Range;

use conform_ops::flash_attn::Params;

use super::{Online, TILE_KEYS};
use crate::cpu::{
    op::{Call, soft_max::slope},
    tensor::{Decoder, Matrix},
};

/// The most queries that take dot products with each key. More are worth transposing a tile of keys for a product.
const FEW_QUERIES: usize = 8;

pub(super) struct Block<'a> {
    call: &'a Call<'a>,
    params: Params,
    /// The row of `k` and `v` that holds the first key.
    first_key: usize,
    queries: Matrix,
    /// The rows of the mask that the queries read.
    mask_rows: Range<usize>,
    /// For each query, its place among those, and the factor on it.
    masks: Vec<(usize, f32)>,
}

impl<'a> Block<'a> {
    /// `group` counts KV heads through the sequences. Each query is a token and a head, in the order of the tokens.
    pub fn new(call: &'a Call<'a>, params: Params, group: usize, members: &[(usize, usize)]) -> Block<'a> {
        let [q, k] = call.first();
        let ([d, n, heads, _], [_, kv, kv_heads, _]) = (q.layout.shape, k.layout.shape);
        let (seq, mut queries) = (group / kv_heads, Matrix::new(members.len(), d));
        for (query, &(token, head)) in members.iter().enumerate() {
            queries.row_mut(query).copy_from_slice(q.floats_at([token, head, seq]));
        }
        let (first, last) = (members[0].0, members[members.len() - 1].0);
        let masks = members.iter().map(|&(token, head)| (token - first, slope(params.max_bias, heads, head))).collect();
        Block { call, params, first_key: group * kv, queries, mask_rows: seq * n + first..seq * n + last + 1, masks }
    }

    pub fn attend(&self, keys: Range<usize>) -> Online {
        let (kernels, [_, k, v], count) = (self.call.kernels, self.call.first(), self.masks.len());
        let (d, d_v, tile) = (k.layout.shape[0], v.layout.shape[0], TILE_KEYS.min(keys.len()));
        let (mut k, mut v) = (Decoder::new(kernels, k), Decoder::new(kernels, v));
        let mut mask = self.call.named("mask").map(|mask| Decoder::new(kernels, mask));
        let mut transposed = (count > FEW_QUERIES).then(|| Matrix::new(d, tile));
        let (mut biases, mut logits) = (Matrix::new(self.mask_rows.len(), tile), Matrix::new(count, tile));
        let (mut values, mut online) = (Matrix::new(tile, d_v), Online::new(count, d_v));
        for start in keys.clone().step_by(tile) {
            let len = tile.min(keys.end - start);
            if mask.as_mut().is_some_and(|mask| !self.read_mask(mask, start..start + len, &mut biases)) {
                continue;
            }
            let rows = self.first_key + start..self.first_key + start + len;
            self.score(&mut k, rows.clone(), transposed.as_mut(), &mut logits);
            for (query, &(mask_row, slope)) in self.masks.iter().enumerate() {
                let logits = &mut logits.row_mut(query)[..len];
                self.scale_and_cap(logits);
                kernels.add_scaled(logits, biases.row(mask_row), slope);
                online.weigh(kernels, query, logits);
            }
            rows.enumerate().for_each(|(key, row)| v.read(row, 0, values.row_mut(key)));
            online.values.add_product(kernels, logits.strided(), &values, 0..len);
        }
        online
    }

    /// Decodes a tile of the mask, and says whether it shows any key.
    fn read_mask(&self, mask: &mut Decoder, keys: Range<usize>, biases: &mut Matrix) -> bool {
        let mut shows = false;
        for (index, row) in self.mask_rows.clone().enumerate() {
            let biases = &mut biases.row_mut(index)[..keys.len()];
            mask.read(row, keys.start, biases);
            shows = shows || self.call.kernels.largest(biases) > f32::NEG_INFINITY;
        }
        shows
    }

    /// The dot product of each query with these rows of `k`.
    fn score(&self, k: &mut Decoder, rows: Range<usize>, transposed: Option<&mut Matrix>, logits: &mut Matrix) {
        let kernels = self.call.kernels;
        if let Some(transposed) = transposed {
            rows.enumerate().for_each(|(key, row)| transposed.set_column(key, k.row(row)));
            logits.clear();
            return logits.add_product(kernels, self.queries.strided(), transposed, 0..self.queries.row(0).len());
        }
        for (key, row) in rows.enumerate() {
            let row = k.row(row);
            for query in 0..self.masks.len() {
                logits.row_mut(query)[key] = kernels.dot_floats(self.queries.row(query), row);
            }
        }
    }

    fn scale_and_cap(&self, logits: &mut [f32]) {
        let Params { scale, softcap, .. } = self.params;
        if softcap == 0.0 {
            self.call.kernels.scale(logits, scale);
        } else {
            logits.iter_mut().for_each(|logit| *logit = softcap * (*logit * scale / softcap).tanh());
        }
    }
}
