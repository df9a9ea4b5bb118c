//! Compares sums of a token's outputs with the products of the same sums of weights.

use conform_ops::{Input, vectorized};
use rayon::prelude::*;

use super::super::{
    BATCH, PANEL_ROWS,
    tokens::{Factor, multiply, step_gain},
};
use crate::{
    decode,
    dense::{LANES, Lanes, Matrix, lanes, larger, side_by_side},
    precision::{
        TILE,
        screen::{FOLD_LIMIT, is_quiet},
    },
};

/// How the rows of a product are folded.
pub(super) struct Folding {
    /// For each row, a random sign over its factor of the units.
    coefficients: Vec<f64>,
    /// Each token's factor of them.
    token_units: Vec<f64>,
    /// How many folds there are. Each has the rows that are a multiple of this apart, so that the errors of a tile or of
    /// two neighbours cannot cancel.
    count: usize,
    /// Whether each token's outputs have the gain that rounding its 8-bit step to f16 gives.
    has_step_gain: bool,
}

/// Up to [`LANES`] tokens, which are a tile's.
struct Strip {
    values: Factor,
    units: Lanes,
    gains: Lanes,
}

/// What some folds say of one token.
#[derive(Clone, Copy, Default)]
struct Tally {
    squares: f64,
    is_off: bool,
}

fn sign(row: usize) -> f64 {
    let bits = (row as u64 + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    if (bits ^ (bits >> 29)).wrapping_mul(0xBF58_476D_1CE4_E5B9) >> 63 == 0 { 1.0 } else { -1.0 }
}

impl Folding {
    /// For rows with these units, of which `size` make a fold.
    pub fn new(units: &[f64], token_units: Vec<f64>, size: usize, has_step_gain: bool) -> Folding {
        let coefficients = units.iter().enumerate().map(|(row, unit)| sign(row) / unit).collect();
        Folding { coefficients, token_units, count: (units.len().div_ceil(size) | 1).min(units.len()), has_step_gain }
    }

    fn strip(&self, x: &Input, rows: &[(usize, usize)]) -> Strip {
        let (values, mut largest) = (side_by_side(x, rows), [0.0; LANES]);
        vectorized(
            #[inline(always)]
            |_| {
                for x in &values {
                    largest = lanes(|lane| larger(largest[lane], x[lane].abs()));
                }
            },
        );
        let gains = largest.map(|largest| if self.has_step_gain { step_gain(largest) } else { 1.0 });
        let units = lanes(|lane| rows.get(lane).map_or(1.0, |(_, token)| self.token_units[*token]));
        Strip { values: Factor::new(values), units, gains }
    }

    /// The weights of so many folds from `first` on.
    fn weights(&self, w: &Input, first: usize, count: usize) -> Matrix {
        let (mut folds, mut weights) = (Matrix::zeros(count, w.layout.shape[0]), vec![0.0; w.layout.shape[0]]);
        for fold in 0..count {
            for row in (first + fold..self.coefficients.len()).step_by(self.count) {
                decode::row(w, 0, row, &mut weights, &mut []);
                let (sums, coefficient) = (folds.row_mut(fold), self.coefficients[row]);
                vectorized(
                    #[inline(always)]
                    |_| sums.iter_mut().zip(&weights).for_each(|(sum, weight)| *sum += coefficient * weight),
                );
            }
        }
        folds
    }

    /// The same folds of one token's outputs, which are f32.
    #[inline(always)]
    fn outputs(&self, bytes: &[u8], first: usize, sums: &mut [f64]) {
        sums.fill(0.0);
        for start in (first..self.coefficients.len()).step_by(self.count) {
            let terms = bytes.as_chunks().0[start..].iter().zip(&self.coefficients[start..]);
            for (sum, (output, coefficient)) in sums.iter_mut().zip(terms) {
                *sum += coefficient * f64::from(f32::from_le_bytes(*output));
            }
        }
    }

    /// Checks some folds, from `first` on, of a strip's tokens. `by_fold` gets each fold's squared errors.
    fn check(&self, strip: &Strip, answer: &[u8], first: usize, right: &[Lanes], by_fold: &mut [f64]) -> Vec<Tally> {
        let ([mut got, mut in_strip], mut tallies) = ([(); 2].map(|()| vec![0.0; by_fold.len()]), Vec::new());
        for (lane, bytes) in answer.chunks(4 * self.coefficients.len()).enumerate() {
            vectorized(
                #[inline(always)]
                |_| self.outputs(bytes, first, &mut got),
            );
            let (mut tally, per_unit) = (Tally::default(), 1.0 / strip.units[lane]);
            for ((got, right), pooled) in got.iter().zip(right).zip(&mut in_strip) {
                let square = ((got - strip.gains[lane] * right[lane]) * per_unit).powi(2);
                let is_within = square <= FOLD_LIMIT * FOLD_LIMIT;
                tally.is_off |= !is_within;
                // A fold that is off on its own must not put other tokens in doubt.
                let square = if is_within { square } else { 0.0 };
                tally.squares += square;
                *pooled += square;
            }
            tallies.push(tally);
        }
        let width = TILE.min(in_strip.len());
        if in_strip.windows(width).any(|tile| !is_quiet(tile.iter().sum(), width * tallies.len())) {
            tallies.iter_mut().for_each(|tally| tally.is_off = true);
        }
        by_fold.iter_mut().zip(in_strip).for_each(|(sum, more)| *sum += more);
        tallies
    }

    /// Checks a panel of folds for every token.
    fn check_panel(&self, w: &Input, strips: &[Strip], answer: &[u8], first: usize) -> Vec<Tally> {
        let (count, token_bytes) = (PANEL_ROWS.min(self.count - first), 4 * self.coefficients.len());
        let weights = self.weights(w, first, count);
        let batch = |(strips, answer): (&[Strip], &[u8])| {
            let (mut tallies, mut by_fold) = (Vec::new(), vec![0.0; count]);
            let products = multiply(&weights, count, strips.iter().map(|strip| &strip.values));
            for ((strip, right), answer) in strips.iter().zip(products).zip(answer.chunks(token_bytes * LANES)) {
                tallies.extend(self.check(strip, answer, first, &right, &mut by_fold));
            }
            if by_fold.into_iter().any(|squares| !is_quiet(squares, tallies.len())) {
                tallies.iter_mut().for_each(|tally| tally.is_off = true);
            }
            tallies
        };
        strips.par_chunks(BATCH / LANES).zip(answer.par_chunks(token_bytes * BATCH)).flat_map_iter(batch).collect()
    }

    /// The tokens of a round whose outputs are not cleared.
    pub fn suspects(&self, w: &Input, x: &Input, round: usize, answer: &[u8]) -> Vec<usize> {
        let rows: Vec<_> = (0..x.layout.rows()).map(|row| (round, row)).collect();
        let strips: Vec<Strip> = rows.par_chunks(LANES).map(|rows| self.strip(x, rows)).collect();
        let join = |a: Tally, b: Tally| Tally { squares: a.squares + b.squares, is_off: a.is_off | b.is_off };
        let panels = (0..self.count).into_par_iter().step_by(PANEL_ROWS);
        let tallies = panels
            .map(|first| self.check_panel(w, &strips, answer, first))
            .reduce_with(|a, b| a.into_iter().zip(b).map(|(a, b)| join(a, b)).collect())
            .expect("a product has a row");
        let is_cleared = |tally: &Tally| !tally.is_off && is_quiet(tally.squares, self.count);
        (0..rows.len()).filter(|&token| !is_cleared(&tallies[token])).collect()
    }
}
