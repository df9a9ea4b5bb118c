//! Products in f64, with the sums that their error model needs.

mod panel;
mod plain;
mod ruling;
mod screen;
mod tokens;

use std::collections::BTreeMap;

use conform_ops::{
    Case, DType, Input, Problem,
    mul_mat::{Params, weight_matrix},
};
use panel::{Panel, Place};
use rayon::prelude::*;
pub use screen::is_screened;
use tokens::Tokens;

use super::{Oracle, SHARED_WORK};
use crate::{
    Class, Judgement, decode,
    dense::LANES,
    judge::{Expected, Leeway, Pooling},
    precision::mul_mat::{Moments, Operand, Site, Token},
};

const AXES: [&str; 4] = ["row", "token", "batch", "outer batch"];
/// Weights are decoded at most this many rows at a time, so that a large tensor is never held in f64.
const PANEL_ROWS: usize = 128;
/// Tokens whose sums are held at once.
const BATCH: usize = 8 * LANES;

/// The tokens that one matrix of weights meets.
#[derive(Default)]
struct Route<'a> {
    /// The round and the row of each in `x`.
    rows: Vec<(usize, usize)>,
    places: Vec<Place<'a>>,
    facts: Vec<&'a mut Token>,
}

/// Multiplies the matrix that starts at row `first` of `w`, and fills in the facts of its rows.
fn multiply(w: &Input, x: &Input, first: usize, route: Route, facts: &mut [Operand]) {
    let (len, strips) = (w.layout.shape[0], route.rows.len().div_ceil(LANES));
    let shared = route.rows.par_chunks(LANES).with_min_len(SHARED_WORK.div_ceil(32 * LANES * len));
    let tokens: Vec<Tokens> = shared.map(|rows| Tokens::decode(x, rows)).collect();
    route
        .facts
        .into_iter()
        .zip(tokens.iter().flat_map(|tokens| tokens.facts))
        .for_each(|(place, facts)| *place = facts);

    // Few tokens use a panel only briefly, and a small one stays in the cache.
    let rows = (16 * strips).min(PANEL_ROWS).min(facts.len());
    let mut panels: Vec<Vec<Place>> = facts.chunks(rows).map(|_| Vec::with_capacity(route.rows.len())).collect();
    for (values, moments) in route.places {
        let parts = values.chunks_mut(rows).zip(moments.chunks_mut(rows));
        panels.iter_mut().zip(parts).for_each(|(panel, part)| panel.push(part));
    }
    let panels = panels.par_iter_mut().zip(facts.par_chunks_mut(rows)).enumerate();
    panels.with_min_len(SHARED_WORK.div_ceil(rows * len * LANES * (strips + 2))).for_each_init(
        || Panel::with_room(rows, len),
        |panel, (index, (places, facts))| {
            panel.decode(w, first + index * rows, facts);
            for (tokens, places) in tokens.chunks(BATCH / LANES).zip(places.chunks_mut(BATCH)) {
                panel.times(facts, tokens, places);
            }
        },
    );
}

/// The output of a product.
pub(crate) struct Shape {
    pub sizes: [usize; 4],
    pub axes: [&'static str; 4],
    pub rounds: usize,
}

pub(crate) struct Product {
    pub expected: Expected,
    pub weights: DType,
    pub row_len: usize,
    f32_precision: bool,
    is_recorded: bool,
    /// One for each output value.
    moments: Vec<Moments>,
    /// For each output value, if ops are fused with the product: what they add, and the sum of those magnitudes.
    addends: Vec<(f64, f64)>,
    /// One for each row of weights.
    rows: Vec<Operand>,
    /// One for each row of the output, with the first row of weights that it meets.
    tokens: Vec<(Token, usize)>,
}

pub(super) fn oracle(problem: &Problem) -> Box<dyn Oracle> {
    if is_screened(&problem.case) { Box::new(screen::Screened::new(problem)) } else { Box::new(whole(problem)) }
}

pub(crate) fn product(w: &Input, x: &Input, sizes: [usize; 4], rounds: usize) -> Product {
    let shape = Shape { sizes, axes: AXES, rounds };
    Product::new(w, x, shape, |_, row| (row, weight_matrix(&w.layout, &x.layout, row / sizes[1])))
}

fn whole(problem: &Problem) -> Product {
    let mut product =
        product(&problem.inputs[0], &problem.inputs[1], problem.outputs[0].layout.shape, problem.rounds());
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
        let mut values = vec![0.0; shape.rounds * out_rows * m];
        let mut moments = vec![Moments::default(); values.len()];
        let mut rows = vec![Operand::default(); w.layout.rows()];
        let mut tokens = vec![(Token::default(), 0); shape.rounds * out_rows];
        let mut routes = BTreeMap::<usize, Route>::new();
        let places = values.chunks_mut(m).zip(moments.chunks_mut(m));
        for (position, (place, (facts, first_row))) in places.zip(&mut tokens).enumerate() {
            let (x_row, matrix) = route(position / out_rows, position % out_rows);
            let route = routes.entry(matrix).or_default();
            *first_row = matrix * m;
            route.rows.push((position / out_rows, x_row));
            route.places.push(place);
            route.facts.push(facts);
        }
        let work = (shape.rounds * out_rows / routes.len() + 2 * LANES) * (m + 32) * w.layout.shape[0];
        let matrices =
            rows.chunks_mut(m).enumerate().filter_map(|(matrix, facts)| Some((matrix, routes.remove(&matrix)?, facts)));
        let matrices = Vec::from_iter(matrices).into_par_iter().with_min_len(SHARED_WORK.div_ceil(work));
        matrices.for_each(|(matrix, route, facts)| multiply(w, x, matrix * m, route, facts));
        // An activation's rounding is shared by all the outputs of its token.
        let uses = (out_rows / x.layout.rows()).max(1) as f64;
        let pooling =
            Pooling::Noise { sources: (tokens.iter().map(|(token, _)| token.terms).sum::<f64>() / uses).max(1.0) };
        let expected = Expected { name: "out", shape: shape.sizes, axes: shape.axes, values, pooling };
        let (weights, row_len) = (w.layout.dtype, w.layout.shape[0]);
        Product {
            expected,
            weights,
            row_len,
            f32_precision: false,
            is_recorded: false,
            moments,
            addends: Vec::new(),
            rows,
            tokens,
        }
    }

    /// A model's tokens may be all alike, so their errors are evidence only once.
    pub fn fit_to(&mut self, case: &Case) {
        self.is_recorded = case.is_recorded();
        if self.is_recorded {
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
}

impl Oracle for Product {
    fn leeways(&self) -> Vec<Vec<Leeway>> {
        vec![ruling::leeways(self)]
    }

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
