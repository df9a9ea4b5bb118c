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

    fn stream(&self, name: &str, round: usize) -> Rng {
        if round == 0 { self.rng.named(name) } else { self.rng.named(name).named("round").at(round) }
    }

    /// Floats or integers. `fill` gets the round, the row's index, the row's stream and a row of zeros.
    pub fn by_round(
        &self,
        name: &str,
        layout: Layout,
        fill: impl Fn(usize, usize, &mut Rng, &mut [f64]) + Sync,
    ) -> Input {
        let scale = pow2(self.case.magnitude_of(name));
        let version = |round| {
            floats(&layout, self.stream(name, round), |row, rng, values| {
                fill(round, row, rng, values);
                if scale != 1.0 {
                    values.iter_mut().for_each(|value| *value *= scale);
                }
            })
        };
        Input::new(name, layout, (0..self.rounds).map(version).collect())
    }

    /// The same, for data that does not depend on the round's number.
    pub fn values(&self, name: &str, layout: Layout, fill: impl Fn(usize, &mut Rng, &mut [f64]) + Sync) -> Input {
        self.by_round(name, layout, |_, row, rng, values| fill(row, rng, values))
    }

    /// Bell-shaped values with this standard deviation.
    pub fn normal(&self, name: &str, layout: Layout, deviation: f64) -> Input {
        self.values(name, layout, |_, rng, row| rng.fill_normal(row, deviation))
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
        keep: impl Fn(usize, usize) -> bool,
    ) -> Input {
        let magnitude = magnitude + self.case.magnitude_of(name);
        // A foreign type starts as floats, for its library to encode.
        let made = if layout.dtype.is_foreign() { Layout::contiguous(DType::F32, layout.shape) } else { layout };
        let version = |round| {
            let mut bytes = weights::tensor(&made, profile, magnitude, self.stream(name, round));
            (0..made.rows()).filter(|&row| !keep(round, row)).for_each(|row| bytes[made.row(row)].fill(0));
            bytes
        };
        let versions = (0..self.rounds).map(version).collect();
        if layout.dtype.is_foreign() {
            Input::foreign(name, layout, versions)
        } else {
            Input::new(name, layout, versions)
        }
    }
}
