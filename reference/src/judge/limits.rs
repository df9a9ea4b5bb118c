//! An output in which each value has a hard limit of its own.

use super::{Cause, Expected, Judgement, Pooling, Ruling, climb};
use crate::{
    Class,
    precision::{Allowance, Bounded},
};

#[derive(Debug, Clone)]
pub(crate) struct Limits {
    pub expected: Expected,
    in_f32: Vec<f64>,
    /// What f16 intermediates add to each limit, where the contract allows them.
    in_f16: Option<Vec<f64>>,
}

impl Limits {
    /// `values` runs through the output round after round.
    pub fn new(
        name: &'static str,
        shape: [usize; 4],
        axes: [&'static str; 4],
        values: impl IntoIterator<Item = Bounded>,
    ) -> Limits {
        let (values, in_f32) = values.into_iter().map(|bounded| (bounded.value, bounded.error)).unzip();
        Limits { expected: Expected { name, shape, axes, values, pooling: Pooling::None }, in_f32, in_f16: None }
    }

    /// Makes each limit one on the 2-norm of its row's errors.
    pub fn on_row_norms(mut self) -> Limits {
        self.expected.pooling = Pooling::RowNorm;
        self
    }

    pub fn or_in_f16(self, in_f16: Option<Vec<f64>>) -> Limits {
        Limits { in_f16, ..self }
    }

    pub fn judge(&self, got: &[f64], loosest: Class) -> Judgement {
        let mut ladder = vec![(Class::F32, None)];
        ladder.extend(self.in_f16.as_ref().map(|more| (Class::F16Operands, Some(more))));
        let limit = |more: Option<&Vec<f64>>, index: usize| self.in_f32[index] + more.map_or(0.0, |more| more[index]);
        let allowances = |more| move |index| Allowance::bound(limit(more, index));
        let allowed = ladder.iter().take_while(|(class, _)| *class <= loosest).count();
        let misfit = match climb(&self.expected, got, &ladder[..allowed], allowances) {
            Ok((class, _, fit)) => return fit.into_judgement(Ruling::Pass, Some(class)),
            Err(misfit) => misfit,
        };
        match (allowed < ladder.len()).then(|| climb(&self.expected, got, &ladder[allowed..], allowances)) {
            Some(Ok((class, ..))) => misfit.into_judgement(Ruling::Fail(Cause::LowPrecision), Some(class)),
            _ => misfit.into_judgement(Ruling::Fail(Cause::Unknown), None),
        }
    }
}
