//! Errors taken together: by row, by column, by tile, as a whole, and as a gain.
//!
//! A fault that is small in each value shows when values are pooled, because noise averages out and it does not.

use super::{Check, Expected, Pooling, fit::Score};
use crate::precision::{Allowance, ELEMENT_SIGMAS, TILE, pool_sigmas, typical_sigmas};

/// Sums over a pool of values.
#[derive(Debug, Clone, Copy, Default)]
struct Pool {
    count: usize,
    /// Of the squared errors beyond their bias, in standard deviations.
    squares: f64,
    /// Of the variances, which give the pool's limit in the output's units.
    variance: f64,
    /// The largest of those squares, and its position.
    largest: (f64, usize),
}

impl Pool {
    /// Adds values that come after its own.
    #[inline(always)]
    fn add(&mut self, later: Pool) {
        if self.count == 0 || later.largest.0 > self.largest.0 {
            self.largest = later.largest;
        }
        self.count += later.count;
        self.squares += later.squares;
        self.variance += later.variance;
    }

    fn ratio(&self) -> f64 {
        (self.squares / self.count as f64).sqrt() / pool_sigmas(self.count)
    }

    fn score(&self, check: Check, allowance: impl Fn(usize) -> Allowance) -> Score {
        let (sigmas, position) = (pool_sigmas(self.count), self.largest.1);
        let Allowance { sigma, bias, drift } = allowance(position);
        let limit = sigmas * (self.variance / self.count as f64).sqrt();
        Score { check, ratio: self.ratio(), limit, culprit: (position, sigmas * sigma + bias + drift) }
    }
}

/// The pools of an answer whose allowances describe noise. They are filled row by row.
pub(super) struct Pools<'a> {
    expected: &'a Expected,
    got: &'a [f64],
    rows: Vec<Pool>,
    columns: Vec<Pool>,
    tiles: Vec<Pool>,
    /// The gain is the regression of error on value, with both in standard deviations.
    along: f64,
    excused: f64,
    signal: f64,
    /// The squared errors with what truncation may add left in.
    untruncated: f64,
}

impl<'a> Pools<'a> {
    pub fn new(expected: &'a Expected, got: &'a [f64]) -> Pools<'a> {
        let [width, height, matrices, outer] = expected.shape;
        let tiles = got.len() / (width * height) * width.div_ceil(TILE) * height.div_ceil(TILE);
        Pools {
            expected,
            got,
            rows: Vec::with_capacity(got.len() / width),
            columns: vec![Pool::default(); width * matrices * outer],
            tiles: vec![Pool::default(); tiles],
            along: 0.0,
            excused: 0.0,
            signal: 0.0,
            untruncated: 0.0,
        }
    }

    /// Adds the next row, which has these allowances.
    pub fn add_row(&mut self, allowances: &[Allowance]) {
        let ([width, height, matrices, outer], row) = (self.expected.shape, self.rows.len());
        let (matrix, line) = (row / height, row % height);
        let columns = &mut self.columns[matrix % (matrices * outer) * width..][..width];
        let tiles = &mut self.tiles[(matrix * height.div_ceil(TILE) + line / TILE) * width.div_ceil(TILE)..];
        let (mut in_row, mut index) = (Pool::default(), row * width);
        let [mut along, mut excused, mut signal, mut untruncated] = [0.0; 4];
        for ((allowances, columns), tile) in allowances.chunks(TILE).zip(columns.chunks_mut(TILE)).zip(tiles) {
            let mut in_tile = Pool::default();
            for (&Allowance { sigma, bias, drift }, column) in allowances.iter().zip(columns) {
                let want = self.expected.values[index];
                let (error, precision) = (self.got[index] - want, 1.0 / (sigma * sigma));
                if precision.is_finite() && bias.is_finite() && error.is_finite() {
                    let squares = (error.abs() - bias - drift).max(0.0).powi(2) * precision;
                    let one = Pool { count: 1, squares, variance: sigma * sigma, largest: (squares, index) };
                    in_tile.add(one);
                    column.add(one);
                    untruncated += (error.abs() - bias).max(0.0).powi(2) * precision;
                    along += error * want * precision;
                    excused += (bias + drift) * want.abs() * precision;
                    signal += want * want * precision;
                }
                index += 1;
            }
            tile.add(in_tile);
            in_row.add(in_tile);
        }
        self.rows.push(in_row);
        self.along += along;
        self.excused += excused;
        self.signal += signal;
        self.untruncated += untruncated;
    }

    /// Adds the scores of the pools and of the gain, and says whether the errors are typical.
    pub fn score(&self, sources: f64, allowance: impl Fn(usize) -> Allowance, scores: &mut Vec<Score>) -> bool {
        let mut whole = Pool::default();
        self.rows.iter().for_each(|row| whole.add(*row));
        if whole.count == 0 {
            return true;
        }
        let is_across_rows = matches!(self.expected.pooling, Pooling::Noise { .. });
        let kinds: [(Check, &[Pool]); 4] = [
            (Check::Row, &self.rows),
            (Check::Column, &self.columns),
            (Check::Tile, &self.tiles),
            (Check::Whole, &[whole]),
        ];
        for (check, pools) in kinds.into_iter().filter(|(check, _)| is_across_rows || *check == Check::Row) {
            let filled = pools.iter().filter(|pool| pool.count > 0).map(|pool| (pool.ratio(), pool));
            let highest = filled.reduce(|a, b| if b.0 > a.0 { b } else { a });
            scores.extend(highest.map(|(_, pool)| pool.score(check, &allowance)));
        }
        // Outputs that share their roundings do not average them out: only independent sources do.
        let shared = (whole.count as f64 / sources).max(1.0);
        let allowed = self.excused + ELEMENT_SIGMAS * (self.signal * shared).sqrt();
        let rms = (self.expected.values.iter().map(|want| want * want).sum::<f64>() / self.got.len() as f64).sqrt();
        let (ratio, gain) = (self.along.abs() / allowed, allowed / self.signal);
        let culprit = if ratio > 1.0 { self.furthest_along(gain) } else { (0, 0.0) };
        scores.push(Score { check: Check::Gain, ratio, limit: gain * rms, culprit });
        (self.untruncated / whole.count as f64).sqrt() <= typical_sigmas(whole.count)
    }

    /// The position that is furthest beyond what a gain of this size would make it, and that share of it.
    fn furthest_along(&self, gain: f64) -> (usize, f64) {
        let values = &self.expected.values;
        let excess = |at: usize| {
            self.along.signum() * values[at].signum() * (self.got[at] - values[at]) - gain * values[at].abs()
        };
        let positions = (0..values.len()).filter(|&at| excess(at).is_finite());
        let furthest = positions.max_by(|&a, &b| excess(a).total_cmp(&excess(b))).unwrap_or(0);
        (furthest, gain * values[furthest].abs())
    }
}
