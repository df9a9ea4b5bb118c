//! The ruling on an op that has a ladder of precision classes, and whose answer the range of f16 may have spoiled.

use super::{Cause, Check, Expected, Fit, Judgement, Ruling, climb};
use crate::{
    Class,
    precision::{Allowance, F16_MAX, Shortcuts, loss_limit},
};

/// A case's contract, and a wider one that serves only to name what went wrong.
type Ladders = [Vec<(Class, Shortcuts)>; 2];

/// Leaves the classes past `loosest` out of the contract.
pub(crate) fn at_most(loosest: Class, mut ladders: Ladders) -> Ladders {
    ladders[0].retain(|(class, _)| *class <= loosest);
    ladders
}

/// Rules on an answer.
///
/// `scale` is the size that a value can be expected to have. `out_of_range` gets the misfit and the widest allowances.
pub(crate) fn rule<A: Fn(usize) -> Allowance>(
    expected: &Expected,
    got: &[f64],
    [contract, wider]: Ladders,
    allowances: impl Fn(Shortcuts) -> A,
    scale: impl Fn(usize) -> f64,
    may_underflow: impl Fn(Shortcuts, usize) -> bool,
    out_of_range: impl Fn(&Fit, &[Allowance]) -> Option<Cause>,
) -> Judgement {
    let misfit = match climb(expected, got, &contract, &allowances) {
        Ok((class, shortcuts, fit)) => {
            return unless_lost(expected, got, (class, shortcuts, fit), scale, |index| may_underflow(shortcuts, index));
        }
        Err(misfit) => misfit,
    };
    let widest: Vec<_> = (0..got.len()).map(allowances(wider[wider.len() - 1].1)).collect();
    if let Some(cause) = out_of_range(&misfit, &widest) {
        return misfit.into_judgement(Ruling::Hazard(cause), None);
    }
    match (wider != contract).then(|| climb(expected, got, &wider, &allowances)) {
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
    (!wrong.is_empty() && expected.fit(got, &(0..got.len()).map(elsewhere).collect::<Vec<_>>()).passes())
        .then_some(wrong)
}

/// The cause whose marks such wrong values bear. `is_beyond` says where an operand or a sum is surely out of range.
pub(crate) fn overflow_cause(
    expected: &Expected,
    got: &[f64],
    wrong: &[usize],
    is_beyond: impl Fn(usize) -> bool,
) -> Option<Cause> {
    if wrong.iter().any(|&index| got[index].abs() == F16_MAX) {
        Some(Cause::F16Clamp)
    } else if wrong.iter().any(|&index| got[index].is_nan() || got[index].abs() >= f32::MAX.into()) {
        // A later step in f32 may hold an infinity at its own largest number.
        Some(Cause::F16Overflow)
    } else {
        // A sum that is clamped in parts, or before a division, shows only as a result that is too small.
        let shrunk = wrong.iter().filter(|&&index| got[index].abs() < expected.values[index].abs()).count();
        (wrong.iter().any(|&index| is_beyond(index)) && 3 * shrunk >= 2 * wrong.len()).then_some(Cause::F16Clamp)
    }
}

/// The ruling on an answer whose errors rounding explains: it passes only if each row keeps its meaning.
fn unless_lost(
    expected: &Expected,
    got: &[f64],
    (class, shortcuts, fit): (Class, Shortcuts, Fit),
    scale: impl Fn(usize) -> f64,
    may_underflow: impl Fn(usize) -> bool,
) -> Judgement {
    let len = expected.shape[0];
    let positions = |row: usize| row * len..(row + 1) * len;
    let loss = |row: usize| {
        let errors: f64 = positions(row).map(|index| (got[index] - expected.values[index]).powi(2)).sum();
        (errors / positions(row).map(|index| scale(index).powi(2)).sum::<f64>().max(f64::MIN_POSITIVE)).sqrt()
    };
    let losses = (0..got.len() / len).map(|row| (row, loss(row)));
    let (row, loss) = losses.max_by(|a, b| a.1.total_cmp(&b.1)).expect("an output has a row");
    if loss <= loss_limit(len) || shortcuts.fp4_activations {
        return fit.into_judgement(Ruling::Pass, Some(class));
    }
    let cause = if positions(row).filter(|&index| may_underflow(index)).count() * 2 >= len {
        Cause::F16Underflow
    } else if shortcuts.f16_accumulator {
        Cause::F16Stall
    } else {
        Cause::Unknown
    };
    let judgement = fit.into_judgement(Ruling::Hazard(cause), Some(class));
    Judgement { check: Check::Loss, error: loss, limit: loss_limit(len), ..judgement }
}
