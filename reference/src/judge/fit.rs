//! How well an answer fits one set of allowances: value by value, pooled, and in gain.
//!
//! A fault that is small in each value shows when values are pooled, because noise averages out and it does not.

use super::{Check, Element, Judgement, Pattern, Ruling};
use crate::{
    Class,
    precision::{Allowance, ELEMENT_SIGMAS, TILE, pool_sigmas, typical_sigmas},
};

/// What the allowances say about errors taken together.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Pooling {
    /// Nothing: they bound each value.
    None,
    /// Each bounds the 2-norm of the errors in its whole row.
    RowNorm,
    /// They describe noise, which arises from this many independent roundings.
    Noise { sources: f64 },
    /// The same on real data, where one row's noise may be repeated in every other. Only rows are pooled.
    Rows { sources: f64 },
}

/// The right values of one output, round after round.
#[derive(Debug, Clone)]
pub(crate) struct Expected {
    pub name: &'static str,
    pub shape: [usize; 4],
    /// What an index in each dimension counts.
    pub axes: [&'static str; 4],
    pub values: Vec<f64>,
    pub pooling: Pooling,
}

/// The outcome of one test.
#[derive(Debug, Clone, Copy)]
struct Score {
    check: Check,
    /// The error over its limit.
    ratio: f64,
    /// In the output's units.
    limit: f64,
    /// The position that does the most towards the error, and its share of the limit.
    culprit: (usize, f64),
}

/// How an answer compares with one set of allowances.
#[derive(Debug, Clone)]
pub(crate) struct Fit {
    score: Score,
    /// Whether the errors are no larger than the allowances' own noise, not merely within their limits.
    pub is_typical: bool,
    /// The positions of the values that are wrong on their own.
    pub wrong: Vec<usize>,
    rms: f64,
    nmse: f64,
    worst: Element,
    extent: Option<String>,
    pattern: Option<Pattern>,
}

impl Fit {
    pub fn passes(&self) -> bool {
        self.score.ratio <= 1.0
    }

    pub fn into_judgement(self, ruling: Ruling, class: Option<Class>) -> Judgement {
        let Fit { score, nmse, worst, extent, pattern, .. } = self;
        let limit = score.limit / self.rms;
        Judgement { ruling, class, check: score.check, error: score.ratio * limit, limit, nmse, worst, extent, pattern }
    }
}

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
    fn add(&mut self, position: usize, square: f64, sigma: f64) {
        if self.count == 0 || square > self.largest.0 {
            self.largest = (square, position);
        }
        self.count += 1;
        self.squares += square;
        self.variance += sigma * sigma;
    }

    fn score(&self, check: Check, allowances: &[Allowance]) -> Score {
        let (count, sigmas) = (self.count as f64, pool_sigmas(self.count));
        let position = self.largest.1;
        let Allowance { sigma, bias, drift } = allowances[position];
        Score {
            check,
            ratio: (self.squares / count).sqrt() / sigmas,
            limit: sigmas * (self.variance / count).sqrt(),
            culprit: (position, sigmas * sigma + bias + drift),
        }
    }
}

/// The distance between two values, which is infinite if only one is NaN.
fn distance(got: f64, want: f64) -> f64 {
    match (got - want).abs() {
        _ if got == want || (got.is_nan() && want.is_nan()) => 0.0,
        error if error.is_nan() => f64::INFINITY,
        error => error,
    }
}

impl Expected {
    pub fn fit(&self, got: &[f64], allowances: &[Allowance]) -> Fit {
        assert_eq!((got.len(), allowances.len()), (self.values.len(), self.values.len()));
        let (mut worst, mut worst_ratio, mut wrong) = (0, 0.0, Vec::new());
        let (mut error_squares, mut value_squares) = (0.0, 0.0);
        for (index, (&got, &want)) in got.iter().zip(&self.values).enumerate() {
            let (error, limit) = (distance(got, want), allowances[index].limit());
            // Where the error model has no bound, as for 0 / 0, any value is right.
            let ratio = if limit.is_finite() { error / limit } else { 0.0 };
            if ratio > worst_ratio {
                (worst, worst_ratio) = (index, ratio);
            }
            if ratio > 1.0 {
                wrong.push(index);
            }
            if !want.is_nan() {
                error_squares += error * error;
                value_squares += want * want;
            }
        }
        let allowed = allowances[worst].limit();
        let mut scores =
            vec![Score { check: Check::Element, ratio: worst_ratio, limit: allowed, culprit: (worst, allowed) }];
        let mut is_typical = true;
        // A value that is wrong on its own says more than the pools that it spoils.
        match self.pooling {
            _ if !wrong.is_empty() => {}
            Pooling::None => {}
            Pooling::RowNorm => scores.extend(self.row_norms(got, allowances)),
            Pooling::Noise { sources } | Pooling::Rows { sources } => {
                is_typical = self.pool_noise(got, allowances, sources, &mut scores)
            }
        }
        // Errors in an output of zeros have nothing to be a share of, and are given as they are.
        let value_squares = if value_squares > 0.0 { value_squares } else { got.len() as f64 };
        let score = scores.into_iter().filter(|score| !score.ratio.is_nan()).reduce(higher).expect("one score");
        let (extent, pattern) = if score.ratio > 1.0 { self.describe(got, &wrong) } else { (None, None) };
        let (worst, allowed) = if score.ratio > 1.0 { score.culprit } else { (worst, allowed) };
        Fit {
            score,
            is_typical,
            rms: (value_squares / got.len() as f64).sqrt(),
            nmse: error_squares / value_squares,
            worst: self.element(got, worst, allowed),
            extent,
            pattern,
            wrong,
        }
    }

    fn row_norms(&self, got: &[f64], allowances: &[Allowance]) -> Option<Score> {
        let len = self.shape[0];
        let error = |position: usize| distance(got[position], self.values[position]);
        let scores = (0..got.len()).step_by(len).map(|first| {
            let (row, limit) = (first..first + len, allowances[first].limit());
            let norm = row.clone().map(|position| error(position).powi(2)).sum::<f64>().sqrt();
            let furthest = row.max_by(|&a, &b| error(a).total_cmp(&error(b))).expect("a row has a value");
            Score { check: Check::Row, ratio: norm / limit, limit, culprit: (furthest, limit / (len as f64).sqrt()) }
        });
        scores.filter(|score| !score.ratio.is_nan()).reduce(higher)
    }

    /// Adds the scores of the pools and of the gain, and says whether the errors are typical.
    fn pool_noise(&self, got: &[f64], allowances: &[Allowance], sources: f64, scores: &mut Vec<Score>) -> bool {
        let [width, height, ..] = self.shape;
        let per_round: usize = self.shape.iter().product();
        let tiles_across = width.div_ceil(TILE);
        let tiles_per_matrix = tiles_across * height.div_ceil(TILE);
        let matrices = got.len() / (width * height);
        let mut rows = vec![Pool::default(); got.len() / width];
        let mut columns = vec![Pool::default(); per_round / height];
        let mut tiles = vec![Pool::default(); matrices * tiles_per_matrix];
        let mut whole = Pool::default();
        // The gain is the regression of error on value, with both in standard deviations.
        let (mut along, mut excused, mut signal, mut untruncated) = (0.0, 0.0, 0.0, 0.0);
        for (row, pool) in rows.iter_mut().enumerate() {
            let (matrix, line) = (row / height, row % height);
            let first_column = matrix % (per_round / (width * height)) * width;
            let first_tile = matrix * tiles_per_matrix + line / TILE * tiles_across;
            for column in 0..width {
                let index = row * width + column;
                let (Allowance { sigma, bias, drift }, want) = (allowances[index], self.values[index]);
                let (error, precision) = (got[index] - want, 1.0 / (sigma * sigma));
                if !(precision.is_finite() && bias.is_finite() && error.is_finite()) {
                    continue;
                }
                let square = (error.abs() - bias - drift).max(0.0).powi(2) * precision;
                pool.add(index, square, sigma);
                columns[first_column + column].add(index, square, sigma);
                tiles[first_tile + column / TILE].add(index, square, sigma);
                whole.add(index, square, sigma);
                untruncated += (error.abs() - bias).max(0.0).powi(2) * precision;
                along += error * want * precision;
                excused += (bias + drift) * want.abs() * precision;
                signal += want * want * precision;
            }
        }
        let is_across_rows = matches!(self.pooling, Pooling::Noise { .. });
        let kinds = [(Check::Row, rows), (Check::Column, columns), (Check::Tile, tiles)];
        for (check, pools) in kinds.into_iter().filter(|(check, _)| is_across_rows || *check == Check::Row) {
            let filled = pools.iter().filter(|pool| pool.count > 0);
            scores.extend(filled.map(|pool| pool.score(check, allowances)).reduce(higher));
        }
        if whole.count == 0 {
            return true;
        }
        scores.extend(is_across_rows.then(|| whole.score(Check::Whole, allowances)));
        // Outputs that share their roundings do not average them out: only independent sources do.
        let shared = (whole.count as f64 / sources).max(1.0);
        let allowed = excused + ELEMENT_SIGMAS * (signal * shared).sqrt();
        let rms = (self.values.iter().map(|want| want * want).sum::<f64>() / got.len() as f64).sqrt();
        let (ratio, gain) = (along.abs() / allowed, allowed / signal);
        let culprit = if ratio > 1.0 { self.furthest_along(got, along.signum(), gain) } else { (0, 0.0) };
        scores.push(Score { check: Check::Gain, ratio, limit: gain * rms, culprit });
        (untruncated / whole.count as f64).sqrt() <= typical_sigmas(whole.count)
    }

    /// The position that is furthest beyond what a gain of this size and sign would make it, and that share of it.
    fn furthest_along(&self, got: &[f64], sign: f64, gain: f64) -> (usize, f64) {
        let excess = |at: usize| {
            let want = self.values[at];
            sign * want.signum() * (got[at] - want) - gain * want.abs()
        };
        let positions = (0..got.len()).filter(|&at| excess(at).is_finite());
        let furthest = positions.max_by(|&a, &b| excess(a).total_cmp(&excess(b))).unwrap_or(0);
        (furthest, gain * self.values[furthest].abs())
    }

    /// One value of an answer, with how far off it may be.
    pub(super) fn element(&self, got: &[f64], position: usize, allowed: f64) -> Element {
        let (round, index) = self.locate(position);
        Element { tensor: self.name, round, index, got: got[position], want: self.values[position], allowed }
    }

    /// The round and the index of a position.
    pub(super) fn locate(&self, position: usize) -> (usize, [usize; 4]) {
        let mut rest = position;
        let index = self.shape.map(|size| {
            let index = rest % size;
            rest /= size;
            index
        });
        (rest, index)
    }
}

fn higher(a: Score, b: Score) -> Score {
    if b.ratio > a.ratio { b } else { a }
}
