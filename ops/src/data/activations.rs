//! Activations for products.
//!
//! `exact` runs several rounds. In the sparse ones a token holds a few values of one magnitude, which 16-bit, 8-bit
//! and 4-bit formats all keep, and so few that an f16 accumulator adds them without rounding; the positions move on
//! from round to round. The last round is dense: integers with a ±127 in each 32, which 8-bit formats keep.

use super::{Rng, coprime_stride, floats, pow2};
use crate::{DType, Input, Layout};

/// Non-zero values in a sparse token. Eight q8_0 weights, with two different scales, sum to at most 2048 units.
const SPARSE_TERMS: usize = 8;
/// Multiply-adds that a case may spend on letting each weight count once.
const WEIGHT_COVER_WORK: f64 = (1u64 << 28) as f64;
/// Multiply-adds, and rounds, that a case may spend on letting each token meet more of the weights.
const TOKEN_COVER_WORK: f64 = (1u64 << 23) as f64;
const TOKEN_COVER_ROUNDS: usize = 16;
/// The longest block of any type.
const LONGEST_BLOCK: usize = 256;

/// The activations of one case.
#[derive(Clone, Copy)]
pub(crate) struct Activations {
    profile: &'static str,
    len: usize,
    sparse_rounds: usize,
    dense_rounds: usize,
    /// Sparse values are this times a power of two. FP4 formats keep a block's largest value if it is 6 * 2^e.
    amplitude: f64,
    magnitude: f64,
}

impl Activations {
    pub const PROFILES: &[&str] = &["normal", "exact", "outliers", "positive"];

    /// For rows of `len` values, when each weight meets `tokens` of them and a round takes `work` multiply-adds.
    pub fn new(profile: &str, weights: DType, len: usize, tokens: usize, work: f64, magnitude: i64) -> Activations {
        let profile = Self::PROFILES.iter().find(|name| **name == profile).expect("a profile from the key's choices");
        let slots = len.div_ceil(SPARSE_TERMS);
        let affordable = |budget: f64| (budget / work) as usize;
        let each_block_position = slots.min(LONGEST_BLOCK / SPARSE_TERMS).div_ceil(tokens);
        let each_weight = slots.div_ceil(tokens).min(affordable(WEIGHT_COVER_WORK)).min(1024);
        let each_token = slots.min(affordable(TOKEN_COVER_WORK)).min(TOKEN_COVER_ROUNDS);
        let sparse_rounds = if *profile == "exact" { each_block_position.max(each_weight).max(each_token) } else { 0 };
        let amplitude = if weights.is_fp4() { 1.5 } else { 1.0 };
        Activations { profile, len, sparse_rounds, dense_rounds: 1, amplitude, magnitude: pow2(magnitude) }
    }

    pub fn with_dense_rounds(self, dense_rounds: usize) -> Activations {
        Activations { dense_rounds, ..self }
    }

    pub fn rounds(&self) -> usize {
        self.sparse_rounds + self.dense_rounds
    }

    /// The input `x`.
    pub fn input(self, layout: Layout, rng: Rng) -> Input {
        let (stride, rounds) = (coprime_stride(self.len), self.rounds());
        let mut shared = rng.named("channels");
        // In real models the same few channels are large in every token.
        let loud = [64.0, 512.0, 2048.0].map(|size| (shared.below(self.len), size * shared.sign()));
        let phase = shared.below(self.len);
        let recipe = move |round: usize, picked: &[usize]| {
            let stream =
                round.checked_sub(self.sparse_rounds).map_or(rng.at(round), |dense| rng.named("dense").at(dense));
            floats(&layout, picked, stream, |token, rng, row| {
                match self.profile {
                    "exact" if round < self.sparse_rounds => self.sparse(token, round, stride, phase, rng, row),
                    "exact" => integers(rng, row),
                    "positive" => row.fill_with(|| 0.5 + rng.uniform()),
                    _ => rng.fill_normal(row, 1.0),
                }
                if self.profile == "outliers" {
                    loud.iter().for_each(|&(channel, size)| row[channel] = size * (0.5 + rng.uniform()));
                }
                if self.magnitude != 1.0 {
                    row.iter_mut().for_each(|value| *value *= self.magnitude);
                }
            })
        };
        Input::deferred("x", layout, rounds, recipe)
    }

    /// Tokens and rounds take consecutive slots of a walk that visits each position of a row once.
    fn sparse(&self, token: usize, round: usize, stride: usize, phase: usize, rng: &mut Rng, row: &mut [f64]) {
        let amplitude = self.amplitude * pow2(rng.int(0, 2));
        let first = (token * self.sparse_rounds + round) * SPARSE_TERMS % self.len;
        for step in first..first + SPARSE_TERMS {
            row[(step * stride + phase) % self.len] = amplitude * rng.sign();
        }
        if round == 0 {
            // Every token meets the end of the row, where tails go wrong, however few rounds there are.
            row[self.len - 1] = amplitude * rng.sign();
        }
    }
}

fn integers(rng: &mut Rng, row: &mut [f64]) {
    let unit = pow2(rng.int(-6, -4));
    for block in row.chunks_mut(32) {
        block.fill_with(|| unit * rng.int(-127, 127) as f64);
        block[rng.below(block.len())] = unit * 127.0 * rng.sign();
    }
}
