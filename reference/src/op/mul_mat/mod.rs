//! Products in f64, with the sums that their error model needs.

mod operands;
mod ruling;

use std::collections::BTreeMap;

use conform_ops::{
    Case, DType, Input, Problem,
    mul_mat::{Params, weight_matrix},
};
use operands::{Panel, Tokens};
use rayon::prelude::*;

use super::Oracle;
use crate::{
    Class, Judgement, decode,
    judge::{Expected, Pooling},
    precision::mul_mat::{Moments, Operand, Site, Token},
};

/// Weights are decoded this many rows at a time, so that a large tensor is never held in f64.
const PANEL_ROWS: usize = 64;

/// For each round, the rows of the output and of `x` that one matrix of weights meets.
type Routes = BTreeMap<usize, (Vec<usize>, Vec<usize>)>;

/// The output of a product.
pub(super) struct Shape {
    pub sizes: [usize; 4],
    pub axes: [&'static str; 4],
    pub rounds: usize,
}

pub(super) struct Product {
    pub expected: Expected,
    weights: DType,
    row_len: usize,
    f32_precision: bool,
    /// One for each output value.
    moments: Vec<Moments>,
    /// For each output value, if ops are fused with the product: what they add, and the sum of those magnitudes.
    addends: Vec<(f64, f64)>,
    /// One for each row of weights.
    rows: Vec<Operand>,
    /// One for each row of the output, with the first row of weights that it meets.
    tokens: Vec<(Token, usize)>,
}

pub(super) fn oracle(problem: &Problem) -> Product {
    let (w, x, sizes) = (&problem.inputs[0], &problem.inputs[1], problem.outputs[0].layout.shape);
    let shape = Shape { sizes, axes: ["row", "token", "batch", "outer batch"], rounds: problem.rounds() };
    let mut product = Product::new(w, x, shape, |_, row| (row, weight_matrix(&w.layout, &x.layout, row / sizes[1])));
    product.fit_to(&problem.case);
    product.f32_precision = Params::of(&problem.case).f32_precision;
    for input in &problem.inputs[2..] {
        product.addends.resize(product.moments.len(), (0.0, 0.0));
        let addends = decode::flat(input, 0).into_iter().cycle();
        for ((value, total), addend) in product.expected.values.iter_mut().zip(&mut product.addends).zip(addends) {
            (*value, *total) = (*value + addend, (total.0 + addend, total.1 + addend.abs()));
        }
    }
    product
}

impl Product {
    /// `route` gets a round and a row of the output, and gives the row of `x` and the matrix of `w` that make it.
    pub fn new(w: &Input, x: &Input, shape: Shape, route: impl Fn(usize, usize) -> (usize, usize)) -> Product {
        let (m, out_rows) = (shape.sizes[0], shape.sizes[1..].iter().product::<usize>());
        let mut routes = BTreeMap::<usize, Routes>::new();
        for position in 0..shape.rounds * out_rows {
            let (x_row, matrix) = route(position / out_rows, position % out_rows);
            let (positions, x_rows) = routes.entry(matrix).or_default().entry(position / out_rows).or_default();
            positions.push(position);
            x_rows.push(x_row);
        }
        let multiply = |(&matrix, rounds): (&usize, &Routes)| {
            let sets: Vec<Tokens> =
                rounds.par_iter().map(|(&round, (_, x_rows))| Tokens::decode(x, round, x_rows)).collect();
            let panel = |first: usize| {
                let panel = Panel::decode(w, matrix * m + first..matrix * m + m.min(first + PANEL_ROWS));
                let sums: Vec<_> = sets.par_iter().map(|tokens| panel.times(tokens)).collect();
                (first, panel.into_facts(), sums)
            };
            let panels: Vec<_> = (0..m).into_par_iter().step_by(PANEL_ROWS).map(panel).collect();
            (sets.into_iter().map(|tokens| tokens.facts).collect::<Vec<_>>(), panels)
        };

        let mut values = vec![0.0; shape.rounds * out_rows * m];
        let mut moments = vec![Moments::default(); values.len()];
        let mut rows = vec![Operand::default(); w.layout.rows()];
        let mut tokens = vec![(Token::default(), 0); shape.rounds * out_rows];
        for ((matrix, rounds), (facts, panels)) in
            routes.iter().zip(routes.par_iter().map(multiply).collect::<Vec<_>>())
        {
            for (&position, token) in
                rounds.values().flat_map(|(positions, _)| positions).zip(facts.into_iter().flatten())
            {
                tokens[position] = (token, matrix * m);
            }
            for (first, facts, sums) in panels {
                rows[matrix * m + first..][..facts.len()].copy_from_slice(&facts);
                for ((positions, _), sums) in rounds.values().zip(sums) {
                    for ((token, row), &(value, sum)) in sums.indexed_iter() {
                        let index = positions[token] * m + first + row;
                        (values[index], moments[index]) = (value, sum);
                    }
                }
            }
        }
        // An activation's rounding is shared by all the outputs of its token.
        let uses = (out_rows / x.layout.rows()).max(1) as f64;
        let pooling =
            Pooling::Noise { sources: (tokens.iter().map(|(token, _)| token.terms).sum::<f64>() / uses).max(1.0) };
        let expected = Expected { name: "out", shape: shape.sizes, axes: shape.axes, values, pooling };
        let (weights, row_len) = (w.layout.dtype, w.layout.shape[0]);
        Product { expected, weights, row_len, f32_precision: false, moments, addends: Vec::new(), rows, tokens }
    }

    /// A model's tokens may be all alike, so their errors are evidence only once.
    pub fn fit_to(&mut self, case: &Case) {
        if case.is_recorded() {
            self.expected.pooling = Pooling::Rows { sources: self.row_len.min(self.expected.shape[0]) as f64 };
        }
    }

    pub fn site(&self, index: usize) -> Site<'_> {
        let m = self.expected.shape[0];
        let (token, first_row) = &self.tokens[index / m];
        let value = self.expected.values[index] - self.addends.get(index).map_or(0.0, |addends| addends.0);
        Site {
            weights: &self.weights,
            value,
            moments: &self.moments[index],
            row: &self.rows[first_row + index % m],
            token,
        }
    }

    /// A sum may cancel, or miss a token's outliers, so its scale is at least what such operands usually give.
    pub fn scale(&self, index: usize) -> f64 {
        let site = self.site(index);
        let usual = site.row.energy * site.token.values.energy / self.row_len as f64;
        self.expected.values[index].powi(2).max(site.moments.energy).max(usual).sqrt()
    }
}

impl Oracle for Product {
    fn values(&self) -> Vec<Vec<f64>> {
        vec![self.expected.values.clone()]
    }

    fn judge(&self, got: &[Vec<f64>], loosest: Class) -> Judgement {
        ruling::judge(self, &got[0], loosest)
    }

    fn largest_intermediate(&self) -> f64 {
        let sums = self.tokens.iter().map(|(token, _)| token.largest_block_sum).filter(|_| self.weights.is_quantized());
        sums.fold(0.0, f64::max)
    }
}
