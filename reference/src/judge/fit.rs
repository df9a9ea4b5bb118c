//! How well an answer fits one set of allowances: value by value, pooled, and in gain.

use super::{
    Check, Element, Judgement, Pattern, Ruling,
    elements::{Elements, distance},
    pools::Pools,
};
use crate::{Class, precision::Allowance};

/// So many limits are made at a time, which stay in the cache.
const PIECE: usize = 512;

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
pub(super) struct Score {
    pub check: Check,
    /// The error over its limit.
    pub ratio: f64,
    /// In the output's units.
    pub limit: f64,
    /// The position that does the most towards the error, and its share of the limit.
    pub culprit: (usize, f64),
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

impl Expected {
    /// The values on their own, and their pools if none of them is wrong.
    fn pooled<'a>(&'a self, got: &'a [f64], allowance: impl Fn(usize) -> Allowance) -> (Elements, Pools<'a>) {
        let (mut elements, mut pools, mut row) = (Elements::default(), Pools::new(self, got), Vec::new());
        let mut limits = Vec::new();
        for first in (0..got.len()).step_by(self.shape[0]) {
            row.clear();
            row.extend((first..first + self.shape[0]).map(&allowance));
            limits.clear();
            limits.extend(row.iter().map(Allowance::limit));
            elements.add(first, got, &self.values, &limits);
            if elements.wrong.is_empty() {
                pools.add_row(&row);
            }
        }
        (elements, pools)
    }

    fn apart(&self, got: &[f64], allowance: impl Fn(usize) -> Allowance) -> Elements {
        let (mut elements, mut limits) = (Elements::default(), Vec::new());
        for first in (0..got.len()).step_by(PIECE) {
            limits.clear();
            limits.extend((first..got.len().min(first + PIECE)).map(|position| allowance(position).limit()));
            elements.add(first, got, &self.values, &limits);
        }
        elements
    }

    /// `allowance` gets a position.
    pub fn fit(&self, got: &[f64], allowance: impl Fn(usize) -> Allowance) -> Fit {
        assert_eq!(got.len(), self.values.len());
        let (elements, pools) = match self.pooling {
            Pooling::Noise { sources } | Pooling::Rows { sources } => {
                let (elements, pools) = self.pooled(got, &allowance);
                (elements, Some((pools, sources)))
            }
            Pooling::None | Pooling::RowNorm => (self.apart(got, &allowance), None),
        };
        let [error_squares, value_squares] = elements.squares();
        let Elements { worst: (worst, ratio), wrong, .. } = elements;
        let allowed = allowance(worst).limit();
        let mut scores = vec![Score { check: Check::Element, ratio, limit: allowed, culprit: (worst, allowed) }];
        let mut is_typical = true;
        // A value that is wrong on its own says more than the pools that it spoils.
        match (pools, self.pooling) {
            _ if !wrong.is_empty() => {}
            (Some((pools, sources)), _) => is_typical = pools.score(sources, &allowance, &mut scores),
            (None, Pooling::RowNorm) => scores.extend(self.row_norms(got, &allowance)),
            (None, _) => {}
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

    fn row_norms(&self, got: &[f64], allowance: impl Fn(usize) -> Allowance) -> Option<Score> {
        let len = self.shape[0];
        let error = |position: usize| distance(got[position], self.values[position]);
        let scores = (0..got.len()).step_by(len).map(|first| {
            let (row, limit) = (first..first + len, allowance(first).limit());
            let norm = row.clone().map(|position| error(position).powi(2)).sum::<f64>().sqrt();
            let furthest = row.max_by(|&a, &b| error(a).total_cmp(&error(b))).expect("a row has a value");
            Score { check: Check::Row, ratio: norm / limit, limit, culprit: (furthest, limit / (len as f64).sqrt()) }
        });
        scores.filter(|score| !score.ratio.is_nan()).reduce(higher)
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
