//! Attention in f64, with the sums that its error model needs.

mod block;

use block::{Block, Tensors};
use conform_ops::{DType, Problem, flash_attn::Params};
use rayon::prelude::*;

use super::Oracle;
use crate::{
    Class, Judgement,
    judge::{Expected, Pooling, range},
    precision::{
        Allowance, F16_MAX,
        flash_attn::{Query, Site, ladder},
    },
};

/// Queries of one KV head that are computed together. Their logits are all held at once.
const BLOCK_QUERIES: usize = 128;
/// Fewer are taken if they would have more logits than this.
const BLOCK_LOGITS: usize = 1 << 22;

struct Attention {
    keys: DType,
    head_size: f64,
    softcap: f64,
    expected: Expected,
    /// The `energy` and the `spread` of each output value.
    moments: Vec<[f64; 2]>,
    /// One for each row of the output.
    queries: Vec<Query>,
}

pub(super) fn oracle(problem: &Problem) -> impl Oracle + use<> {
    let (params, shape) = (Params::of(&problem.case), problem.outputs[0].layout.shape);
    let ([d_v, heads, n, seqs], [d, kv, kv_heads, _]) = (shape, problem.inputs[1].layout.shape);
    let (ratio, rows) = (heads / kv_heads, heads * n * seqs);
    let block_queries = (BLOCK_LOGITS / kv).clamp(1, BLOCK_QUERIES);
    let mut values = vec![0.0; problem.rounds() * rows * d_v];
    let mut moments = vec![[0.0; 2]; values.len()];
    let mut queries = vec![Query::default(); problem.rounds() * rows];
    for round in 0..problem.rounds() {
        let tensors = Tensors::new(problem, params, round);
        // Each group is the heads and tokens that read one KV head of one sequence.
        let blocks = (0..seqs * kv_heads).flat_map(|group| {
            let members: Vec<_> =
                (0..n * ratio).map(|at| (group % kv_heads * ratio + at % ratio, at / ratio)).collect();
            members.chunks(block_queries).map(|members| (group, members.to_vec())).collect::<Vec<_>>()
        });
        let compute =
            |(group, members): (usize, Vec<_>)| (group / kv_heads, Block::compute(&tensors, group, &members), members);
        for (seq, block, members) in Vec::from_iter(blocks).into_par_iter().map(compute).collect::<Vec<_>>() {
            for (member, (head, token)) in members.into_iter().enumerate() {
                let row = round * rows + (seq * n + token) * heads + head;
                queries[row] = block.queries[member];
                for channel in 0..d_v {
                    (values[row * d_v + channel], moments[row * d_v + channel]) = block.output(member, channel);
                }
            }
        }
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
    fn values(&self) -> Vec<Vec<f64>> {
        vec![self.expected.values.clone()]
    }

    fn largest_intermediate(&self) -> f64 {
        (0..self.moments.len())
            .map(|index| self.site(index))
            .map(|site| site.value.abs() * site.query.raw_sum)
            .fold(0.0, f64::max)
    }

    fn judge(&self, got: &[Vec<f64>], loosest: Class) -> Judgement {
        let (got, expected) = (&got[0], &self.expected);
        let allowances = |shortcuts| (0..got.len()).map(|index| self.site(index).allowance(shortcuts)).collect();
        let out_of_range = |misfit: &_, allowances: &[Allowance]| {
            let wrong = range::wrong_where_exposed(
                expected,
                got,
                misfit,
                |at| self.site(at).may_overflow(),
                |at| allowances[at],
            )?;
            range::overflow_cause(expected, got, &wrong, |at| {
                self.site(at).value.abs() * self.site(at).query.raw_sum > F16_MAX
            })
        };
        // Quantizing the query is allowed only with quantized keys.
        let ladders = [ladder(self.keys), ladder(DType::Q8_0)];
        range::rule(
            expected,
            got,
            range::at_most(loosest, ladders),
            allowances,
            |at| self.site(at).scale(),
            |_, at| self.site(at).may_underflow(),
            out_of_range,
        )
    }
}
