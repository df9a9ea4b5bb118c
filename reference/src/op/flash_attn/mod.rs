//! Attention in f64, with the sums that its error model needs.

mod cache;
mod in_order;
mod latent;
mod ruling;
mod strip;

use cache::{PANEL_KEYS, Panel};
use conform_ops::{DType, Input, Problem, flash_attn::Params};
use rayon::prelude::*;
use strip::Strip;

use super::{Oracle, SHARED_WORK};
use crate::{
    Class, Judgement, decode,
    dense::{LANES, sums},
    judge::{Expected, Leeway, Pooling},
    precision::{
        fits_bf16,
        flash_attn::{Query, Site, ladder},
    },
};

/// Queries of one KV head that are computed together. Their logits are all held at once.
const BLOCK_QUERIES: usize = 256;
/// Fewer are taken if they would have more logits than this.
const BLOCK_LOGITS: usize = 1 << 21;

/// The inputs in one round.
struct Tensors<'a> {
    q: &'a Input,
    k: &'a Input,
    v: &'a Input,
    mask: Option<&'a Input>,
    sinks: Option<Vec<f64>>,
    params: Params,
    round: usize,
    /// A model's cache may hold anything in its hidden cells.
    is_finite: bool,
}

impl Tensors<'_> {
    fn of(problem: &Problem, round: usize) -> Tensors<'_> {
        let ([q, k, v], mask) = ([0, 1, 2].map(|slot| &problem.inputs[slot]), problem.input("mask"));
        Tensors {
            q,
            k,
            v,
            mask,
            sinks: decode::named(problem, "sinks", round),
            params: Params::of(&problem.case),
            round,
            is_finite: !problem.case.is_recorded(),
        }
    }
}

/// Where one query's values, moments and facts go.
type Place<'a> = ((&'a mut [f64], &'a mut [[f64; 2]]), &'a mut Query);

/// Computes some queries of one KV head. `group` counts those through the sequences; a member is a head and a token.
fn compute(tensors: &Tensors, group: usize, members: &[(usize, usize)], places: Vec<Place>) {
    let [d_v, kv, kv_heads, _] = tensors.v.layout.shape;
    let panels =
        || (0..kv).step_by(PANEL_KEYS).map(|first| group * kv + first..group * kv + kv.min(first + PANEL_KEYS));
    let mut strips: Vec<Strip> =
        members.chunks(LANES).map(|members| Strip::new(tensors, group / kv_heads, members)).collect();

    let (mut panel, mut largest_key) = (Panel::with_room(tensors.k, false), 0.0);
    for (index, rows) in panels().enumerate() {
        panel.decode(tensors.k, tensors.round, rows);
        largest_key = panel.rows.iter().map(|row| row.energy + row.offset_energy).fold(largest_key, f64::max);
        strips.iter_mut().for_each(|strip| strip.meet_keys(&panel, index));
    }
    strips.iter_mut().for_each(|strip| strip.weigh(tensors, largest_key));

    let (mut panel, mut scratch) = (Panel::with_room(tensors.v, true), sums(d_v));
    let (mut largest_value, mut energy, mut used) = (0.0f64, 0.0, 0);
    for (index, rows) in panels().enumerate() {
        panel.decode(tensors.v, tensors.round, rows);
        for row in &panel.rows {
            (largest_value, energy, used) = (largest_value.max(row.largest), energy + row.energy, used | row.used);
        }
        strips.iter_mut().for_each(|strip| strip.meet_values(&panel, index, &mut scratch));
    }
    // A foreign type may be decoded through any roundings.
    let values_fit = fits_bf16(f64::from_bits(used)) && !tensors.v.layout.dtype.is_foreign();
    for (member, ((values, moments), query)) in places.into_iter().enumerate() {
        let own = strips[member / LANES].finish(member % LANES, values, moments);
        *query = Query { largest_value, value_square: energy / (kv * d_v) as f64, values_fit, ..own };
    }
}

struct Attention {
    keys: DType,
    head_size: f64,
    softcap: f64,
    expected: Expected,
    /// The `energy` and the `spread` of each output value.
    moments: Vec<[f64; 2]>,
    /// One for each row of the output.
    queries: Vec<Query>,
    /// Kept if its data is a model's.
    recorded: Option<Problem>,
}

pub(super) fn oracle(problem: &Problem) -> Box<dyn Oracle> {
    if latent::applies(problem) { Box::new(latent::Latent::new(problem)) } else { Box::new(attention(problem)) }
}

fn attention(problem: &Problem) -> Attention {
    let (params, shape) = (Params::of(&problem.case), problem.outputs[0].layout.shape);
    let ([d_v, heads, n, seqs], [d, kv, kv_heads, _]) = (shape, problem.inputs[1].layout.shape);
    let (ratio, rows) = (heads / kv_heads, heads * n * seqs);
    let block_queries = (BLOCK_LOGITS / kv).clamp(1, BLOCK_QUERIES).next_multiple_of(LANES);
    let mut values = vec![0.0; problem.rounds() * rows * d_v];
    let mut moments = vec![[0.0; 2]; values.len()];
    let mut queries = vec![Query::default(); problem.rounds() * rows];
    let mut places = values.chunks_mut(d_v).zip(moments.chunks_mut(d_v)).zip(&mut queries);
    for round in 0..problem.rounds() {
        let tensors = Tensors::of(problem, round);
        // Each group is the heads and tokens that read one KV head of one sequence.
        let per_group = (n * ratio).div_ceil(block_queries);
        let mut blocks: Vec<(Vec<_>, Vec<Place>)> =
            (0..seqs * kv_heads * per_group).map(|_| Default::default()).collect();
        for (row, place) in places.by_ref().take(rows).enumerate() {
            let (head, token, seq) = (row % heads, row / heads % n, row / heads / n);
            let block = (seq * kv_heads + head / ratio) * per_group + (token * ratio + head % ratio) / block_queries;
            blocks[block].0.push((head, token));
            blocks[block].1.push(place);
        }
        let work = (n * ratio).clamp(LANES, block_queries) * kv * (d + d_v);
        let blocks = blocks.into_par_iter().enumerate().with_min_len(SHARED_WORK.div_ceil(work));
        blocks.for_each(|(block, (members, places))| compute(&tensors, block / per_group, &members, places));
    }
    // An error in a logit is shared by all the channels of its query.
    let pooling = match problem.case.is_recorded() {
        true => Pooling::Rows { sources: kv_heads as f64 },
        false => Pooling::Noise { sources: queries.len() as f64 },
    };
    let expected = Expected { name: "out", shape, axes: ["channel", "head", "token", "sequence"], values, pooling };
    Attention {
        keys: problem.inputs[1].layout.dtype,
        head_size: d as f64,
        softcap: params.softcap.into(),
        expected,
        moments,
        queries,
        recorded: problem.case.is_recorded().then(|| problem.clone()),
    }
}

impl Attention {
    fn site(&self, index: usize) -> Site<'_> {
        let ([energy, spread], query) = (self.moments[index], &self.queries[index / self.expected.shape[0]]);
        Site {
            value: self.expected.values[index],
            energy,
            spread,
            query,
            head_size: self.head_size,
            softcap: self.softcap,
        }
    }
}

impl Oracle for Attention {
    fn leeways(&self) -> Vec<Vec<Leeway>> {
        let (_, widest) = ladder(self.keys).pop().expect("a ladder has a rung");
        vec![Leeway::of_model(&self.expected, self, widest)]
    }

    fn values(&self) -> Vec<Vec<f64>> {
        vec![self.expected.values.clone()]
    }

    fn largest_intermediate(&self) -> f64 {
        (0..self.moments.len()).map(|index| self.site(index).undivided()).fold(0.0, f64::max)
    }

    fn judge(&self, got: &[Vec<f64>], loosest: Class) -> Judgement {
        ruling::judge(self, &got[0], loosest)
    }
}
