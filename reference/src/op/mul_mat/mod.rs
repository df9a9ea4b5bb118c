//! Products in f64, with the sums that their error model needs.

mod operands;
mod ruling;

use conform_ops::{
    DType, Problem,
    mul_mat::{Params, weight_matrix},
};
use operands::{Panel, Tokens};
use rayon::prelude::*;

use super::Oracle;
use crate::{
    Judgement,
    judge::{Expected, Pooling},
    precision::mul_mat::{Moments, Operand, Site, Token},
};

/// Weights are decoded this many rows at a time, so that a large tensor is never held in f64.
const PANEL_ROWS: usize = 64;

pub(super) struct Product {
    weights: DType,
    row_len: usize,
    f32_precision: bool,
    expected: Expected,
    /// One for each output value.
    moments: Vec<Moments>,
    /// One for each row of weights.
    rows: Vec<Operand>,
    /// One for each row of the output, with the first row of weights that it meets.
    tokens: Vec<(Token, usize)>,
}

impl Product {
    pub fn of(problem: &Problem) -> Product {
        let (w, x) = (&problem.inputs[0], &problem.inputs[1]);
        let shape = problem.outputs[0].layout.shape;
        let [m, n, ..] = shape;
        let matrices = shape[2] * shape[3];
        // One set of tokens for each matrix of each round, with the weight matrix that it meets.
        let sets: Vec<(Tokens, usize)> = (0..problem.rounds() * matrices)
            .into_par_iter()
            .map(|set| {
                let (round, matrix) = (set / matrices, set % matrices);
                let tokens = Tokens::decode(x, round, matrix * n..(matrix + 1) * n);
                (tokens, weight_matrix(&w.layout, &x.layout, matrix))
            })
            .collect();
        let mut sets_of = vec![Vec::new(); w.layout.rows() / m];
        sets.iter().enumerate().for_each(|(set, (_, matrix))| sets_of[*matrix].push(set));

        let starts = (0..sets_of.len()).flat_map(|matrix| (0..m).step_by(PANEL_ROWS).map(move |row| (matrix, row)));
        let panels: Vec<_> = Vec::from_iter(starts)
            .into_par_iter()
            .map(|(matrix, first)| {
                let panel = Panel::decode(w, matrix * m + first..matrix * m + m.min(first + PANEL_ROWS));
                let sums: Vec<_> = sets_of[matrix].par_iter().map(|&set| (set, panel.times(&sets[set].0))).collect();
                (first, panel.into_facts(), sums)
            })
            .collect();

        let mut values = vec![0.0; sets.len() * n * m];
        let mut moments = vec![Moments::default(); values.len()];
        let mut rows = Vec::with_capacity(w.layout.rows());
        for (first, facts, sums) in panels {
            for (set, sums) in sums {
                for ((token, row), &(value, sum)) in sums.indexed_iter() {
                    let index = (set * n + token) * m + first + row;
                    (values[index], moments[index]) = (value, sum);
                }
            }
            rows.extend(facts);
        }
        let tokens: Vec<(Token, usize)> =
            sets.iter().flat_map(|(set, matrix)| set.facts.iter().map(move |token| (*token, matrix * m))).collect();
        // An activation's rounding is shared by all the outputs of its token.
        let pooling = Pooling::Noise { sources: tokens.iter().map(|(token, _)| token.terms).sum::<f64>().max(1.0) };
        Product {
            weights: w.layout.dtype,
            row_len: w.layout.shape[0],
            f32_precision: Params::of(&problem.case).f32_precision,
            expected: Expected { name: "out", shape, axes: ["row", "token", "batch", "outer batch"], values, pooling },
            moments,
            rows,
            tokens,
        }
    }

    fn site(&self, index: usize) -> Site<'_> {
        let m = self.expected.shape[0];
        let (token, first_row) = &self.tokens[index / m];
        let (value, moments) = (self.expected.values[index], &self.moments[index]);
        Site { weights: self.weights, value, moments, row: &self.rows[first_row + index % m], token }
    }
}

impl Oracle for Product {
    fn values(&self) -> Vec<Vec<f64>> {
        vec![self.expected.values.clone()]
    }

    fn judge(&self, got: &[Vec<f64>]) -> Judgement {
        ruling::judge(self, &got[0])
    }
}
