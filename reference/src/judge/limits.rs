//! An output in which each value has a hard limit of its own.

use super::{Cause, Expected, Judgement, Leeway, Pooling, Ruling, climb};
use crate::{
    Class,
    precision::{Allowance, Bounded},
};

#[derive(Debug, Clone)]
pub(crate) struct Limits {
    pub expected: Expected,
    in_f32: Vec<f64>,
    /// What f16 intermediates or a coarse function add to each limit, where the contract allows them.
    in_f16: Option<Vec<f64>>,
    /// What they add to the limit of each row's sum, if that is less than they add to its values.
    in_row_sums: Vec<f64>,
}

impl Limits {
    /// `values` runs through the output round after round.
    pub fn new(
        name: &'static str,
        shape: [usize; 4],
        axes: [&'static str; 4],
        values: impl IntoIterator<Item = Bounded>,
    ) -> Limits {
        let count = shape.iter().product();
        let mut apart = (Vec::with_capacity(count), Vec::with_capacity(count));
        apart.extend(values.into_iter().map(|bounded| (bounded.value, bounded.error)));
        let (values, in_f32) = apart;
        let expected = Expected { name, shape, axes, values, pooling: Pooling::None };
        Limits { expected, in_f32, in_f16: None, in_row_sums: Vec::new() }
    }

    /// Makes each limit one on the 2-norm of its row's errors.
    pub fn on_row_norms(mut self) -> Limits {
        self.expected.pooling = Pooling::RowNorm;
        self
    }

    pub fn or_in_f16(self, in_f16: Option<Vec<f64>>) -> Limits {
        Limits { in_f16, ..self }
    }

    /// For the weights of a softmax with a native `exp`, which `of_value` and `of_sum` give the errors of. The weights
    /// are divided by their own sum, so a row adds up far better than its values are known.
    pub fn or_with_native_exp(self, of_value: impl Fn(f64) -> f64, of_sum: impl Fn(f64) -> f64) -> Limits {
        let Expected { values, shape, .. } = &self.expected;
        let in_f16 = Some(values.iter().map(|&value| of_value(value)).collect());
        let in_row_sums = values.chunks(shape[0]).map(|row| of_sum(row.iter().sum())).collect();
        Limits { in_f16, in_row_sums, ..self }
    }

    /// Each value with its limit, in f32 or with what the contract allows beyond that.
    pub fn bounded(&self, is_coarse: bool) -> impl Iterator<Item = Bounded> {
        let more = move |at: usize| self.in_f16.as_ref().filter(|_| is_coarse).map_or(0.0, |more| more[at]);
        self.expected
            .values
            .iter()
            .enumerate()
            .map(move |(at, &value)| Bounded { value, error: self.in_f32[at] + more(at) })
    }

    pub fn leeways(&self) -> impl Iterator<Item = Leeway> {
        self.bounded(true).map(|value| Leeway::of(Allowance::bound(value.error), self.expected.pooling))
    }

    fn keeps_row_sums(&self, got: &[f64]) -> bool {
        let len = self.expected.shape[0];
        self.in_row_sums.iter().enumerate().all(|(row, more)| {
            let sum = |values: &[f64]| values[row * len..][..len].iter().sum::<f64>();
            let limit = sum(&self.in_f32) + more;
            !limit.is_finite() || (sum(got) - sum(&self.expected.values)).abs() <= limit
        })
    }

    /// Whether an answer is right at all positions but some.
    pub fn fits_but_for(&self, got: &[f64], is_excused: impl Fn(usize) -> bool) -> bool {
        let allowance = |at: usize| match is_excused(at) {
            true => Allowance::EXCUSED,
            false => Allowance::bound(self.in_f32[at] + self.in_f16.as_ref().map_or(0.0, |more| more[at])),
        };
        self.expected.fit(got, allowance).passes()
    }

    pub fn judge(&self, got: &[f64], loosest: Class) -> Judgement {
        let mut ladder = vec![(Class::F32, None)];
        let coarser = self.in_f16.as_ref().filter(|_| self.keeps_row_sums(got));
        ladder.extend(coarser.map(|more| (Class::F16Operands, Some(more))));
        let limit = |more: Option<&Vec<f64>>, index: usize| self.in_f32[index] + more.map_or(0.0, |more| more[index]);
        let allowances = |more| move |index| Allowance::bound(limit(more, index));
        within_ladder(&self.expected, got, &ladder, loosest, allowances)
    }
}

/// Judges an answer that has no hazards: it passes on some rung up to `loosest`, or else it fails.
pub(crate) fn within_ladder<S: Copy, A: Fn(usize) -> Allowance>(
    expected: &Expected,
    got: &[f64],
    ladder: &[(Class, S)],
    loosest: Class,
    allowances: impl Fn(S) -> A,
) -> Judgement {
    let (allowed, beyond): (Vec<_>, Vec<_>) = ladder.iter().partition(|(class, _)| *class <= loosest);
    let misfit = match climb(expected, got, &allowed, &allowances) {
        Ok((class, _, fit)) => return fit.into_judgement(Ruling::Pass, Some(class)),
        Err(misfit) => misfit,
    };
    match (!beyond.is_empty()).then(|| climb(expected, got, &beyond, &allowances)) {
        Some(Ok((class, ..))) => misfit.into_judgement(Ruling::Fail(Cause::LowPrecision), Some(class)),
        _ => misfit.into_judgement(Ruling::Fail(Cause::Unknown), None),
    }
}
