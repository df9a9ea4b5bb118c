//! Whether an answer that rounding explains still means anything, and if not, which shortcut lost it.

use std::ops::Range;

use super::{Cause, Check, Expected, Fit, Judgement, Ruling};
use crate::{
    Class,
    precision::{Allowance, Shortcuts, loss_limit},
};

/// An op's error model, for each position in its output.
pub(crate) trait Model {
    /// What a kernel that takes these shortcuts may lose.
    fn allowances(&self, shortcuts: Shortcuts) -> impl Fn(usize) -> Allowance;

    /// The size that a value can be expected to have.
    fn scale(&self, position: usize) -> f64;

    /// Whether the allowance for f16 underflow alone is enough to lose a value.
    fn may_underflow(&self, shortcuts: Shortcuts, position: usize) -> bool;

    /// The size of an error that comes with these shortcuts by design, and so is no loss.
    fn inherent_error(&self, _shortcuts: Shortcuts, _position: usize) -> f64 {
        0.0
    }
}

/// Of the shortcuts that an answer needs, the one that allows a row the most.
fn cause(model: &impl Model, shortcuts: Shortcuts, row: Range<usize>) -> Cause {
    let underflowing = row.clone().filter(|&position| model.may_underflow(shortcuts, position)).count();
    if 2 * underflowing >= row.len() {
        return Cause::F16Underflow;
    }
    let allowed = |shortcuts: Shortcuts| {
        let allowance = model.allowances(shortcuts);
        row.clone().map(|position| allowance(position).limit()).sum::<f64>()
    };
    let operands = Shortcuts { f16_accumulator: false, q8_activations: false, ..shortcuts };
    let from_operands = allowed(operands);
    let from_sums = allowed(Shortcuts { q8_activations: false, ..shortcuts }) - from_operands;
    let from_steps = allowed(Shortcuts { f16_accumulator: false, ..shortcuts }) - from_operands;
    let shares =
        [(Cause::OperandRounding, from_operands), (Cause::F16Stall, from_sums), (Cause::Q8Rounding, from_steps)];
    shares.into_iter().max_by(|a, b| a.1.total_cmp(&b.1)).expect("there are three").0
}

/// The ruling on an answer that fits a class: it passes only if each row keeps its meaning.
pub(super) fn rule(
    expected: &Expected,
    got: &[f64],
    (class, shortcuts, fit): (Class, Shortcuts, Fit),
    model: &impl Model,
) -> Judgement {
    // Nothing better than f32 can be asked of a kernel, and 4-bit activations always lose more than the limit.
    if class == Class::F32 || shortcuts.fp4_activations {
        return fit.into_judgement(Ruling::Pass, Some(class));
    }
    let len = expected.shape[0];
    let error = |at: usize| ((got[at] - expected.values[at]).abs() - model.inherent_error(shortcuts, at)).max(0.0);
    let loss = |row: Range<usize>| {
        let errors: f64 = row.clone().map(|at| error(at).powi(2)).sum();
        let scales: f64 = row.map(|at| model.scale(at).powi(2)).sum();
        (errors / scales.max(f64::MIN_POSITIVE)).sqrt()
    };
    let losses = (0..got.len()).step_by(len).map(|first| (first..first + len, loss(first..first + len)));
    let (row, loss) = losses.max_by(|a, b| a.1.total_cmp(&b.1)).expect("an output has a row");
    let limit = loss_limit(len);
    if loss <= limit {
        return fit.into_judgement(Ruling::Pass, Some(class));
    }
    let excess = |at: usize| error(at) - limit * model.scale(at);
    let furthest = row.clone().max_by(|&a, &b| excess(a).total_cmp(&excess(b))).expect("a row has a value");
    let allowed = limit * model.scale(furthest) + model.inherent_error(shortcuts, furthest);
    Judgement {
        check: Check::Loss,
        error: loss,
        limit,
        worst: expected.element(got, furthest, allowed),
        ..fit.into_judgement(Ruling::Hazard(cause(model, shortcuts, row)), Some(class))
    }
}
