//! The ruling on an op that has a ladder of precision classes, and whose answer the range of f16 may have spoiled.

use super::{Cause, Expected, Fit, Judgement, Model, Ruling, climb, loss};
use crate::{
    Class,
    precision::{Allowance, F16_MAX, Shortcuts},
};

/// A case's contract, and a wider one that serves only to name what went wrong.
type Ladders = [Vec<(Class, Shortcuts)>; 2];

/// Leaves the classes past `loosest` out of the contract.
pub(crate) fn at_most(loosest: Class, mut ladders: Ladders) -> Ladders {
    ladders[0].retain(|(class, _)| *class <= loosest);
    ladders
}

/// Rules on an answer. `out_of_range` gets the misfit and the widest allowances.
pub(crate) fn rule(
    expected: &Expected,
    got: &[f64],
    [contract, wider]: Ladders,
    model: &impl Model,
    out_of_range: impl Fn(&Fit, &dyn Fn(usize) -> Allowance) -> Option<Cause>,
) -> Judgement {
    let allowances = |shortcuts| model.allowances(shortcuts);
    let misfit = match climb(expected, got, &contract, allowances) {
        Ok(met) => return loss::rule(expected, got, met, model),
        Err(misfit) => misfit,
    };
    let widest = allowances(wider[wider.len() - 1].1);
    if let Some(cause) = out_of_range(&misfit, &widest) {
        return misfit.into_judgement(Ruling::Hazard(cause), None);
    }
    match (wider != contract).then(|| climb(expected, got, &wider, allowances)) {
        Some(Ok((class, ..))) => misfit.into_judgement(Ruling::Fail(Cause::LowPrecision), Some(class)),
        _ => misfit.into_judgement(Ruling::Fail(Cause::Unknown), None),
    }
}

/// The wrong values, if there are some and all are `exposed` to overflow, while the rest meet their allowances.
pub(crate) fn wrong_where_exposed(
    expected: &Expected,
    got: &[f64],
    misfit: &Fit,
    exposed: impl Fn(usize) -> bool,
    allowance: impl Fn(usize) -> Allowance,
) -> Option<Vec<usize>> {
    let wrong: Vec<usize> = misfit.wrong.iter().copied().filter(|&index| exposed(index)).collect();
    let elsewhere = |index| if exposed(index) { Allowance::EXCUSED } else { allowance(index) };
    (!wrong.is_empty() && expected.fit(got, elsewhere).passes()).then_some(wrong)
}

/// The cause whose marks such wrong values bear. `is_beyond` says where an operand or a sum is surely out of range.
pub(crate) fn overflow_cause(
    expected: &Expected,
    got: &[f64],
    wrong: &[usize],
    is_beyond: impl Fn(usize) -> bool,
) -> Option<Cause> {
    if wrong.iter().any(|&index| got[index].abs() == F16_MAX) {
        return Some(Cause::F16Clamp);
    }
    // A later step in f32 may hold an infinity at its own largest number.
    if wrong.iter().any(|&index| got[index].is_nan() || got[index].abs() >= f32::MAX.into()) {
        return Some(Cause::F16Overflow);
    }
    let shrunk: Vec<usize> = wrong.iter().copied().filter(|&at| got[at].abs() < expected.values[at].abs()).collect();
    if !wrong.iter().any(|&index| is_beyond(index)) || 3 * shrunk.len() < 2 * wrong.len() {
        return None;
    }
    // A sum that is clamped before a division leaves neighbours equal that should differ. Without that mark, results
    // that are merely too small say nothing of how they got so.
    let is_level = |pair: &[usize]| {
        let [a, b] = [pair[0], pair[1]];
        got[a] != 0.0 && got[a] == got[b] && expected.values[a] != expected.values[b]
    };
    let level = shrunk.windows(2).filter(|pair| is_level(pair)).count();
    Some(if 4 * level >= shrunk.len() { Cause::F16Clamp } else { Cause::Unknown })
}
