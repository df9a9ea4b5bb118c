//! Checks every value of a large product without computing it.
//!
//! The rows of weights are folded, a segment at a time, into one row with random signs and sizes. The same fold of a
//! token's outputs must then be the product of that row with the token, to within the noise of f32. That can only clear
//! an answer. One that it does not clear, being wrong or merely rounded more coarsely, is judged in full.

use std::sync::OnceLock;

use conform_ops::{Input, Problem, mul_mat::Params, vectorized};
use rayon::prelude::*;

use super::{
    BATCH, Product, Shape,
    tokens::{Factor, multiply, step_gain},
};
use crate::{
    Class, Judgement, Ruling, decode,
    dense::{LANES, Matrix, lanes, larger, side_by_side},
    judge::Leeway,
    op::Oracle,
    precision::mul_mat::screen_limit,
};

/// Rows in one fold.
const SEGMENT: usize = 64;
/// One token in this many is judged in full all the same, which names the class. It is coprime with every tile size.
const SAMPLE_STEP: usize = 251;
/// The least rows and tokens, and multiply-adds, for which folding pays.
const MIN_SIDE: usize = 512;
const MIN_WORK: f64 = (1u64 << 30) as f64;
/// In longer rows the noise of f32, which a fold must be allowed, comes too near to the limits of a single value.
const MAX_LEN: usize = 1 << 16;

/// What a row is multiplied with. No two sizes in a segment are equal, so that two errors cannot cancel either.
fn coefficient(row: usize) -> f64 {
    let bits = (row as u64 + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    let size = 1.0 + ((row * 37 + row / SEGMENT) % SEGMENT) as f64 / SEGMENT as f64;
    if (bits ^ (bits >> 29)).wrapping_mul(0xBF58_476D_1CE4_E5B9) >> 63 == 0 { size } else { -size }
}

pub(super) struct Screened {
    problem: Problem,
    coefficients: Vec<f64>,
    /// For each segment, the mean over columns of the squares of its folded terms.
    energies: Vec<f64>,
    tokens: Vec<Folded>,
    /// The tokens that are judged in full, and their product.
    sampled: Vec<usize>,
    sample: Product,
    whole: OnceLock<Product>,
}

/// One token of one round.
struct Folded {
    /// Its product with each segment.
    values: Vec<f64>,
    terms: f64,
    energy: f64,
    largest: f64,
}

pub(super) fn applies(problem: &Problem) -> bool {
    let [w, x] = [0, 1].map(|slot| problem.inputs[slot].layout);
    let ([k, m, ..], n) = (w.shape, x.shape[1]);
    let is_plain = problem.inputs.len() == 2 && w.rows() == m && x.rows() == n && !problem.case.is_recorded();
    is_plain && k <= MAX_LEN && m.min(n) >= MIN_SIDE && m as f64 * n as f64 * k as f64 >= MIN_WORK
}

/// One segment's folded row, and its energy.
fn fold(w: &Input, first: usize, coefficients: &[f64]) -> (Vec<f64>, f64) {
    let len = w.layout.shape[0];
    let [mut folded, mut squares, mut row] = [(); 3].map(|()| vec![0.0; len]);
    for (index, coefficient) in coefficients.iter().enumerate() {
        decode::row(w, 0, first + index, &mut row, &mut []);
        vectorized(
            #[inline(always)]
            |_| {
                for ((folded, square), weight) in folded.iter_mut().zip(&mut squares).zip(&row) {
                    *folded += coefficient * weight;
                    *square += (coefficient * weight) * (coefficient * weight);
                }
            },
        );
    }
    (folded, squares.iter().sum::<f64>() / len as f64)
}

/// The round and the row of each token.
fn rows(problem: &Problem) -> Vec<(usize, usize)> {
    (0..problem.rounds())
        .flat_map(|round| (0..problem.inputs[1].layout.shape[1]).map(move |row| (round, row)))
        .collect()
}

fn project(folds: &Matrix, segments: usize, x: &Input, rows: &[(usize, usize)]) -> Vec<Folded> {
    let decode = |rows| {
        let values = side_by_side(x, rows);
        let facts = vectorized(
            #[inline(always)]
            |_| {
                let [mut terms, mut energy, mut largest] = [[0.0; LANES]; 3];
                for x in &values {
                    terms = lanes(|lane| terms[lane] + if x[lane] == 0.0 { 0.0 } else { 1.0 });
                    energy = lanes(|lane| energy[lane] + x[lane] * x[lane]);
                    largest = lanes(|lane| larger(largest[lane], x[lane].abs()));
                }
                [terms, energy, largest]
            },
        );
        (Factor::new(values), facts)
    };
    let (factors, facts): (Vec<_>, Vec<_>) = rows.chunks(LANES).map(decode).unzip();
    let products = multiply(folds, segments, factors.iter());
    let token = |index: usize| {
        let [terms, energy, largest] = facts[index / LANES].map(|fact| fact[index % LANES]);
        let values = products[index / LANES][..segments].iter().map(|sums| sums[index % LANES]).collect();
        Folded { values, terms, energy, largest }
    };
    (0..rows.len()).map(token).collect()
}

impl Screened {
    pub fn new(problem: &Problem) -> Screened {
        let (w, x, [m, n, ..]) = (&problem.inputs[0], &problem.inputs[1], problem.outputs[0].layout.shape);
        let coefficients: Vec<f64> = (0..m).map(coefficient).collect();
        let segments = coefficients.par_chunks(SEGMENT).enumerate();
        let (folded, energies): (Vec<_>, Vec<_>) = segments.map(|(index, part)| fold(w, index * SEGMENT, part)).unzip();
        let mut folds = Matrix::zeros(folded.len(), w.layout.shape[0]);
        folded.iter().enumerate().for_each(|(index, row)| folds.row_mut(index)[..row.len()].copy_from_slice(row));
        let tokens =
            rows(problem).par_chunks(BATCH).flat_map_iter(|rows| project(&folds, folded.len(), x, rows)).collect();

        let sampled: Vec<usize> = (0..n - 1).step_by(SAMPLE_STEP).chain([n - 1]).collect();
        let shape = Shape { sizes: [m, sampled.len(), 1, 1], axes: super::AXES, rounds: problem.rounds() };
        let mut sample = Product::new(w, x, shape, |_, row| (sampled[row], 0));
        sample.f32_precision = Params::of(&problem.case).f32_precision;
        Screened { problem: problem.clone(), coefficients, energies, tokens, sampled, sample, whole: OnceLock::new() }
    }

    /// Whether a token's outputs, as f32 bytes, are as near as f32 would be. Its 8-bit step may have been rounded.
    #[inline(always)]
    fn clears(&self, token: &Folded, outputs: &[u8]) -> bool {
        let (gain, mut is_exact, mut is_scaled) = (step_gain(token.largest), true, true);
        let segments = outputs.as_chunks::<4>().0.chunks(SEGMENT).zip(self.coefficients.chunks(SEGMENT));
        for (((outputs, coefficients), want), energy) in segments.zip(&token.values).zip(&self.energies) {
            let (mut sums, term) =
                ([0.0; 8], |(output, factor): (&[u8; 4], &f64)| f64::from(f32::from_le_bytes(*output)) * factor);
            let ((outputs, last_outputs), (factors, last_factors)) =
                (outputs.as_chunks::<8>(), coefficients.as_chunks::<8>());
            for (outputs, factors) in outputs.iter().zip(factors) {
                for lane in 0..8 {
                    sums[lane] += term((&outputs[lane], &factors[lane]));
                }
            }
            let got = sums.iter().sum::<f64>() + last_outputs.iter().zip(last_factors).map(term).sum::<f64>();
            let limit = screen_limit(token.terms, energy * token.energy);
            is_exact &= (got - want).abs() <= limit;
            is_scaled &= (got - gain * want).abs() <= limit;
        }
        is_exact || (is_scaled && (gain - 1.0).abs() <= crate::precision::U_F16)
    }
}

impl Oracle for Screened {
    fn leeways(&self) -> Vec<Vec<Leeway>> {
        self.whole.get_or_init(|| super::whole(&self.problem)).leeways()
    }

    fn values(&self) -> Vec<Vec<f64>> {
        const ROWS: usize = 128;
        let (w, x, rows) = (&self.problem.inputs[0], &self.problem.inputs[1], rows(&self.problem));
        let [k, m, ..] = w.layout.shape;
        let factors: Vec<Factor> = rows.par_chunks(LANES).map(|rows| Factor::new(side_by_side(x, rows))).collect();
        let mut values = vec![0.0; rows.len() * m];
        let mut panels: Vec<Vec<&mut [f64]>> = (0..m.div_ceil(ROWS)).map(|_| Vec::new()).collect();
        values
            .chunks_mut(m)
            .for_each(|token| panels.iter_mut().zip(token.chunks_mut(ROWS)).for_each(|(panel, part)| panel.push(part)));
        panels.par_iter_mut().enumerate().for_each(|(index, places)| {
            let (mut panel, count) = (Matrix::zeros(ROWS, k), places[0].len());
            (0..count).for_each(|row| decode::row(w, 0, index * ROWS + row, &mut panel.row_mut(row)[..k], &mut []));
            for (factors, places) in factors.chunks(BATCH / LANES).zip(places.chunks_mut(BATCH)) {
                let sums = multiply(&panel, count, factors.iter());
                for (token, place) in places.iter_mut().enumerate() {
                    place.iter_mut().zip(&sums[token / LANES]).for_each(|(value, sums)| *value = sums[token % LANES]);
                }
            }
        });
        vec![values]
    }

    fn clear(&self, answer: &[&[u8]], loosest: Class) -> Option<Judgement> {
        let [m, n, ..] = self.problem.outputs[0].layout.shape;
        let clears = |(token, outputs)| {
            vectorized(
                #[inline(always)]
                |_| self.clears(token, outputs),
            )
        };
        // The limits of f32 itself are tighter than a fold can show.
        if loosest == Class::F32 || !self.tokens.par_iter().zip(answer[0].par_chunks(4 * m)).all(clears) {
            return None;
        }
        let rounds = answer[0].chunks(4 * m * n);
        let sample = rounds.flat_map(|round| self.sampled.iter().map(move |token| &round[4 * m * token..][..4 * m]));
        let got = sample.flat_map(|bytes| decode(self.problem.outputs[0].layout.dtype, bytes)).collect();
        let mut judgement = Some(self.sample.judge(&[got], loosest)).filter(|sample| sample.ruling == Ruling::Pass)?;
        judgement.worst.index[1] = self.sampled[judgement.worst.index[1]];
        let count = self.sampled.len();
        judgement.extent =
            Some(format!("{count} of {n} tokens were judged value by value, and every value by projection"));
        Some(judgement)
    }

    fn judge(&self, got: &[Vec<f64>], loosest: Class) -> Judgement {
        self.whole.get_or_init(|| super::whole(&self.problem)).judge(got, loosest)
    }

    fn largest_intermediate(&self) -> f64 {
        self.whole.get_or_init(|| super::whole(&self.problem)).largest_intermediate()
    }
}
