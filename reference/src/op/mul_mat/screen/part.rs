//! Some tokens of a large product, which are judged value by value, and what they show of the kernel's noise.

use conform_ops::{DType, Input, Layout, Problem, mul_mat::Params};
use rayon::prelude::*;

use super::{
    super::{AXES, BATCH, Product, Shape, ruling, tokens::step_gain},
    fold::Folding,
};
use crate::{
    Class, Judgement, Pattern, decode,
    dense::LANES,
    judge::Model,
    precision::{
        Shortcuts, U_F16,
        screen::{outputs_in_fold, unit},
    },
};

/// Some tokens of one round, with their product.
pub(super) struct Part {
    pub round: usize,
    pub tokens: Vec<usize>,
    product: Product,
}

/// Up to [`LANES`] of some indices, evenly spread, with the first and the last.
pub(super) fn spread(indices: &[usize]) -> Vec<usize> {
    let mut chosen: Vec<usize> = (0..LANES).map(|at| indices[at * (indices.len() - 1) / (LANES - 1)]).collect();
    chosen.dedup();
    chosen
}

/// Some rows of an input in a round, as an input.
fn picked(input: &Input, round: usize, rows: &[usize]) -> Input {
    let bytes = rows.iter().map(|&row| input.decodable_row(round, row).1).collect::<Vec<_>>().concat();
    let layout = Layout::contiguous(input.decodable_row(round, 0).0, [input.layout.shape[0], rows.len(), 1, 1]);
    Input::new(&input.name, layout, vec![bytes])
}

fn product(problem: &Problem, w: &Input, round: usize, tokens: &[usize]) -> Product {
    let shape = Shape { sizes: [w.layout.shape[1], tokens.len(), 1, 1], axes: AXES, rounds: 1 };
    let product = Product::new(w, &picked(&problem.inputs[1], round, tokens), shape, |_, row| (row, 0));
    Product { f32_precision: Params::of(&problem.case).f32_precision, ..product }
}

/// The unit of each value.
fn units(product: &Product, shortcuts: Shortcuts) -> Vec<f64> {
    let allowance = product.allowances(shortcuts);
    let of = |at: usize| unit(allowance(at), product.scale(at), product.site(at).token.terms);
    (0..product.expected.values.len()).map(of).collect()
}

/// For each token of a round, the RMS of its units with a sample of the weights.
fn token_units(problem: &Problem, round: usize, shortcuts: Shortcuts) -> Vec<f64> {
    let [rows, tokens] = [0, 1].map(|slot| Vec::from_iter(0..problem.inputs[slot].layout.rows()));
    let w = picked(&problem.inputs[0], 0, &spread(&rows));
    let rms = |units: &[f64]| (units.iter().map(|unit| unit * unit).sum::<f64>() / units.len() as f64).sqrt();
    let batch = |tokens| {
        Vec::from_iter(units(&product(problem, &w, round, tokens), shortcuts).chunks(w.layout.rows()).map(rms))
    };
    tokens.par_chunks(BATCH).flat_map_iter(batch).collect()
}

impl Part {
    pub fn new(problem: &Problem, round: usize, tokens: Vec<usize>) -> Part {
        Part { round, product: product(problem, &problem.inputs[0], round, &tokens), tokens }
    }

    /// Its values in the answer of its round.
    fn got(&self, answer: &[u8]) -> Vec<f64> {
        let len = 4 * self.product.expected.shape[0];
        self.tokens.iter().flat_map(|token| decode(DType::F32, &answer[len * token..][..len])).collect()
    }

    pub fn judge(&self, answer: &[u8], loosest: Class) -> Judgement {
        let mut judgement = ruling::judge(&self.product, &self.got(answer), loosest);
        judgement.worst.round = self.round;
        judgement.worst.index[1] = self.tokens[judgement.worst.index[1]];
        // Where the wrong tokens lie within a part says nothing.
        judgement.pattern.take_if(|pattern| match pattern {
            Pattern::Tail { axis, .. } | Pattern::PastIndex { axis, .. } => *axis != AXES[0],
            _ => false,
        });
        judgement
    }

    /// The folding that this sample's errors leave room for, if any.
    ///
    /// A value's unit is taken as its token's times a factor of its row, which is the least that fits these tokens.
    pub fn folding(&self, problem: &Problem, answer: &[u8], loosest: Class) -> Option<Folding> {
        let (product, got, m) = (&self.product, self.got(answer), self.product.expected.shape[0]);
        let shortcuts = ruling::widest(product, loosest);
        let (by_token, mut by_row) = (token_units(problem, self.round, shortcuts), vec![f64::INFINITY; m]);
        for (units, &token) in units(product, shortcuts).chunks(m).zip(&self.tokens) {
            by_row.iter_mut().zip(units).for_each(|(least, unit)| *least = least.min(unit / by_token[token]));
        }
        let size = |has_step_gain: bool| {
            let size = |index: usize| {
                let gain = if has_step_gain { step_gain(product.tokens[index].0.values.largest) } else { 1.0 };
                let error = |(at, unit): (usize, &f64)| (got[at] - gain * product.expected.values[at]) / unit;
                let squares: f64 = (index * m..).zip(&by_row).map(|place| error(place).powi(2)).sum();
                outputs_in_fold(squares / by_token[self.tokens[index]].powi(2) / m as f64)
            };
            (0..self.tokens.len()).map(size).min().unwrap_or(0)
        };
        let is_gain_allowed = product.tokens.iter().all(|(token, _)| token.fits_q8 && token.q8_step_error <= U_F16);
        let has_step_gain = shortcuts.q8_activations && is_gain_allowed && size(true) > size(false);
        let size = size(has_step_gain);
        (size > 0).then(|| Folding::new(&by_row, by_token, size, has_step_gain))
    }
}
