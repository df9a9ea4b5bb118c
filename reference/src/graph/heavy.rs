//! The nodes of a graph that have an error model of their own.

use conform_ops::{Op, Problem, gdn, graph::Graph, keys};

use super::Mode;
use crate::{
    Class, Unjudged, decode,
    judge::{Limits, Model},
    op::{self, mul_mat::Product},
    precision::{
        Bounded, Estimate, Shortcuts,
        mul_mat::{Fingerprint, ladder},
    },
};

pub(super) enum Heavy {
    Product(Box<Product>),
    /// The parts of its output, in each round.
    Scan(Vec<Vec<Limits>>),
}

impl Heavy {
    /// `None` for a light node.
    pub fn of(problem: &Problem, graph: &Graph, index: usize) -> Result<Option<Heavy>, Unjudged> {
        let Some((_, node)) =
            graph.nodes().find(|(own, node)| *own == index && [Op::MulMat, Op::MulMatId, Op::Gdn].contains(&node.op))
        else {
            return Ok(None);
        };
        let input = |tensor: &usize| graph.input_behind(*tensor).map(|slot| &problem.inputs[slot]);
        let inputs =
            node.sources.iter().flatten().map(input).collect::<Option<Vec<_>>>().ok_or(Unjudged::NoOracle(node.op))?;
        let (shape, rounds) = (graph.tensors[index].layout.shape, 0..problem.rounds());
        Ok(Some(match node.op {
            Op::MulMat => Heavy::Product(op::mul_mat::product(inputs[0], inputs[1], shape, rounds.len()).into()),
            Op::MulMatId => {
                let experts: Vec<usize> =
                    rounds.flat_map(|round| decode::flat(inputs[2], round)).map(|id| id as usize).collect();
                Heavy::Product(op::mul_mat_id::product(inputs[0], inputs[1], shape[1], &experts).into())
            }
            _ => {
                let [d, heads, n, seqs] = inputs[2].layout.shape;
                let case = Op::Gdn.case(&keys![d, heads, n, seqs, snapshots = node.params.int(0)]);
                let params = gdn::Params::of(&case.map_err(|_| Unjudged::NoOracle(node.op))?);
                let scan =
                    |round| op::gdn::limits(params, &std::array::from_fn(|slot| decode::array(inputs[slot], round)));
                Heavy::Scan(rounds.map(scan).collect())
            }
        }))
    }

    /// If its errors are noise, how many independent roundings that has. A row's values share those of its token.
    pub fn sources(&self) -> Option<f64> {
        let Heavy::Product(product) = self else { return None };
        Some(product.row_len.min(product.expected.shape[0]) as f64)
    }

    /// A product's classes. The ops after it hide whether it came in 16 bits, so it may have.
    pub fn ladder(&self) -> Option<Vec<(Class, Shortcuts)>> {
        let Heavy::Product(product) = self else { return None };
        Some(ladder(product.weights, false, Fingerprint { all_f16: false, all_bf16: true }))
    }

    pub fn values(&self, round: usize, mode: Mode) -> Vec<Bounded> {
        match self {
            Heavy::Scan(rounds) => {
                rounds[round].iter().flat_map(|part| part.bounded(mode.shortcuts.f16_operands)).collect()
            }
            Heavy::Product(product) => {
                let (count, allowance) =
                    (product.expected.shape.iter().product::<usize>(), product.allowances(mode.shortcuts));
                let estimates = (round * count..(round + 1) * count)
                    .map(|at| Estimate { value: product.expected.values[at], allowance: allowance(at) });
                estimates.map(if mode.has_noise { Estimate::with_noise } else { Estimate::without_noise }).collect()
            }
        }
    }
}
