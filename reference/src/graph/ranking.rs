//! Indices into rows. Tied values may come in any order, so it is the values that the indices pick that are compared.

use conform_ops::{Op, Problem, graph::Graph};

use super::AXES;
use crate::{
    Class, Judgement, decode,
    judge::{Leeway, Limits, Pooling},
    op::Oracle,
    precision::{Allowance, exact},
};

/// A kernel that flushes subnormals takes them all for zero.
const FLUSHED: f64 = 2.0 * f32::MIN_POSITIVE as f64;

pub(super) struct Ranking {
    x: Vec<f64>,
    row_len: usize,
    /// Indices for each row.
    kept: usize,
    /// Whether they may come in any order.
    is_set: bool,
    picked: Limits,
    indices: Vec<f64>,
}

/// `None` unless the graph is one node that ranks.
pub(super) fn oracle(problem: &Problem, graph: &Graph) -> Option<Ranking> {
    let (_, node) = graph.nodes().next().filter(|(index, _)| *index == graph.result)?;
    let is_ascending = match node.op {
        Op::Argsort => node.params.int(0) == 0,
        Op::TopK | Op::Argmax => false,
        _ => return None,
    };
    let (input, output) = (&problem.inputs[0], graph.output());
    let (x, row_len) = (decode(input.layout.dtype, &input.dense(0)), input.layout.shape[0]);
    let kept = output.elements() / input.layout.rows();
    let (mut picked, mut indices) = (Vec::new(), Vec::new());
    for row in x.chunks(row_len) {
        let mut order: Vec<usize> = (0..row_len).collect();
        let rank = |a: &usize, b: &usize| {
            let by_value = row[*a].total_cmp(&row[*b]);
            (if is_ascending { by_value } else { by_value.reverse() }).then(a.cmp(b))
        };
        order.select_nth_unstable_by(kept - 1, rank);
        order[..kept].sort_unstable_by(rank);
        picked.extend(order[..kept].iter().map(|&at| exact(row[at]).widened(FLUSHED)));
        indices.extend(order[..kept].iter().map(|&at| at as f64));
    }
    let picked = Limits::new("out", output.shape, AXES, picked);
    Some(Ranking { x, row_len, kept, is_set: node.op == Op::TopK, picked, indices })
}

impl Ranking {
    /// The values that some indices pick from a row. One that is out of range or picked twice gives NaN.
    fn pick(&self, ids: &[f64], row: &[f64]) -> Vec<f64> {
        let mut unused: Vec<Option<f64>> = row.iter().copied().map(Some).collect();
        let take = |id: &f64| unused.get_mut(*id as usize).filter(|_| *id >= 0.0).and_then(Option::take);
        let mut values: Vec<f64> = ids.iter().map(take).map(|value| value.unwrap_or(f64::NAN)).collect();
        if self.is_set {
            values.sort_by(|a, b| b.total_cmp(a));
        }
        values
    }
}

impl Oracle for Ranking {
    /// An index is fixed only if the order is, and no other value ties with the one that it picks.
    fn leeways(&self) -> Vec<Vec<Leeway>> {
        let mut leeways = Vec::new();
        for (ids, row) in self.indices.chunks(self.kept).zip(self.x.chunks(self.row_len)) {
            let mut sorted = row.to_vec();
            sorted.sort_by(f64::total_cmp);
            let below = |bound: f64| sorted.partition_point(|value| *value < bound);
            let up_to = |bound: f64| sorted.partition_point(|value| *value <= bound);
            for value in ids.iter().map(|id| row[*id as usize]) {
                let is_fixed = (self.kept == 1 || !self.is_set) && up_to(value + FLUSHED) - below(value - FLUSHED) == 1;
                leeways
                    .push(Leeway::of(if is_fixed { Allowance::default() } else { Allowance::EXCUSED }, Pooling::None));
            }
        }
        vec![leeways]
    }

    fn values(&self) -> Vec<Vec<f64>> {
        vec![self.indices.clone()]
    }

    fn judge(&self, got: &[Vec<f64>], loosest: Class) -> Judgement {
        let rows = got[0].chunks(self.kept).zip(self.x.chunks(self.row_len));
        self.picked.judge(&rows.flat_map(|(ids, row)| self.pick(ids, row)).collect::<Vec<_>>(), loosest)
    }
}
