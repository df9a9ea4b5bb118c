//! Makes an op's inputs, each from a stream of its own and with new contents in each round.

use super::{Rng, floats, pow2, weights};
use crate::{Case, DType, Input, Layout};

/// Graphs whose tensors share memory are run this often, since a wrong alias may show only on what a run left behind.
pub(crate) const GRAPH_ROUNDS: usize = 3;

/// It applies the magnitude that the case gives each operand by name.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Source<'a> {
    case: &'a Case,
    rng: Rng,
    rounds: usize,
}

impl<'a> Source<'a> {
    pub fn new(case: &'a Case, rng: Rng, rounds: usize) -> Source<'a> {
        Source { case, rng, rounds }
    }

    /// For inputs that keep their contents through all rounds.
    pub fn fixed(self) -> Source<'a> {
        Source { rounds: 1, ..self }
    }

    /// What makes rows of floats or integers. `fill` gets the round, the row's index, the row's stream and a row of zeros.
    fn recipe<F>(&self, name: &str, layout: Layout, fill: F) -> impl Fn(usize, &[usize]) -> Vec<u8> + use<F>
    where
        F: Fn(usize, usize, &mut Rng, &mut [f64]) + Sync,
    {
        let (scale, rng) = (pow2(self.case.magnitude_of(name)), self.rng.named(name));
        move |round, picked| {
            floats(&layout, picked, stream(rng, round), |row, rng, values| {
                fill(round, row, rng, values);
                if scale != 1.0 {
                    values.iter_mut().for_each(|value| *value *= scale);
                }
            })
        }
    }

    /// Floats or integers whose rows are made when they are asked for, as an op that runs in slabs needs.
    pub fn deferred(
        &self,
        name: &str,
        layout: Layout,
        fill: impl Fn(usize, usize, &mut Rng, &mut [f64]) + Send + Sync + 'static,
    ) -> Input {
        Input::deferred(name, layout, self.rounds, self.recipe(name, layout, fill))
    }

    /// The same at once, for data that does not depend on the round's number.
    pub fn values(&self, name: &str, layout: Layout, fill: impl Fn(usize, &mut Rng, &mut [f64]) + Sync) -> Input {
        let recipe = self.recipe(name, layout, |_, row, rng, values| fill(row, rng, values));
        let (dense, all) = (Layout::contiguous(layout.dtype, layout.shape), Vec::from_iter(0..layout.rows()));
        Input::new(name, dense, (0..self.rounds).map(|round| recipe(round, &all)).collect()).sketched_in(layout)
    }

    /// Bell-shaped values with this standard deviation.
    pub fn normal(&self, name: &str, layout: Layout, deviation: f64) -> Input {
        self.deferred(name, layout, move |_, _, rng, row| rng.fill_normal(row, deviation))
    }

    /// Weights of any type, for a data profile and multiplied by `2^magnitude`.
    pub fn blocks(&self, name: &str, layout: Layout, profile: &str, magnitude: i64) -> Input {
        self.some_blocks(name, layout, profile, magnitude, |_, _| true)
    }

    /// The same with zeros in the rows that `keep`, given a round and a row, turns down.
    pub fn some_blocks(
        &self,
        name: &str,
        layout: Layout,
        profile: &str,
        magnitude: i64,
        keep: impl Fn(usize, usize) -> bool + Send + Sync + 'static,
    ) -> Input {
        let magnitude = magnitude + self.case.magnitude_of(name);
        // A foreign type starts as floats, for its library to encode.
        let made = if layout.dtype.is_foreign() { Layout::contiguous(DType::F32, layout.shape) } else { layout };
        let (rng, profile, row_bytes) = (self.rng.named(name), profile.to_owned(), made.dtype.row_bytes(made.shape[0]));
        let recipe = move |round: usize, picked: &[usize]| {
            let mut bytes = weights::tensor(&made, picked, &profile, magnitude, stream(rng, round));
            let rows = picked.iter().zip(bytes.chunks_mut(row_bytes));
            rows.filter(|(index, _)| !keep(round, **index)).for_each(|(_, row)| row.fill(0));
            bytes
        };
        if layout.dtype.is_foreign() {
            let all = Vec::from_iter(0..made.rows());
            Input::foreign(name, layout, (0..self.rounds).map(|round| recipe(round, &all)).collect())
        } else {
            Input::deferred(name, layout, self.rounds, recipe)
        }
    }
}

/// An input's stream in a round.
fn stream(own: Rng, round: usize) -> Rng {
    if round == 0 { own } else { own.named("round").at(round) }
}
