//! The ruling on attention: which class explains its errors and, if none does, what else does.

use conform_ops::DType;

use super::{Attention, in_order::InOrder};
use crate::{
    Cause, Class, Judgement, Ruling,
    judge::{Fit, Model, range},
    precision::{Allowance, F16_MAX, Shortcuts, flash_attn::ladder},
};

impl Model for Attention {
    fn allowances(&self, shortcuts: Shortcuts) -> impl Fn(usize) -> Allowance {
        let len = self.expected.shape[0];
        let logits: Vec<_> = (0..self.queries.len()).map(|row| self.site(row * len).logits(shortcuts)).collect();
        move |position| self.site(position).allowance_with(shortcuts, logits[position / len])
    }

    fn scale(&self, position: usize) -> f64 {
        self.site(position).scale()
    }

    fn may_underflow(&self, _: Shortcuts, position: usize) -> bool {
        self.site(position).may_underflow()
    }
}

/// The cause, if the answer is right wherever nothing can leave the range of f16, and bears its marks elsewhere.
fn out_of_range(
    attention: &Attention,
    got: &[f64],
    misfit: &Fit,
    allowances: &dyn Fn(usize) -> Allowance,
) -> Option<Cause> {
    let expected = &attention.expected;
    let is_exposed = |at| attention.site(at).may_overflow();
    let wrong = range::wrong_where_exposed(expected, got, misfit, is_exposed, allowances)?;
    range::overflow_cause(expected, got, &wrong, |at| attention.site(at).undivided() > F16_MAX)
}

fn by_precision(attention: &Attention, got: &[f64], loosest: Class) -> Judgement {
    // Quantizing the query is allowed only with quantized keys.
    let ladders = range::at_most(loosest, [ladder(attention.keys), ladder(DType::Q8_0)]);
    let out_of_range =
        |misfit: &Fit, allowances: &dyn Fn(usize) -> Allowance| out_of_range(attention, got, misfit, allowances);
    let judgement = range::rule(&attention.expected, got, ladders.clone(), attention, out_of_range);
    let recorded = attention.recorded.as_ref().filter(|_| matches!(judgement.ruling, Ruling::Fail(_)));
    match recorded.and_then(|problem| InOrder::new(attention, problem, got)) {
        Some(model) => range::rule(&attention.expected, got, ladders, &model, out_of_range),
        None => judgement,
    }
}

pub(super) fn judge(attention: &Attention, got: &[f64], loosest: Class) -> Judgement {
    let judgement = by_precision(attention, got, loosest);
    let is_zero_by_zero = |at: usize| got[at].is_nan() && attention.site(at).query.visible == 0.0;
    if judgement.ruling == Ruling::Pass || !(0..got.len()).any(is_zero_by_zero) {
        return judgement;
    }
    // The name must hide no other fault, so it is given only if zeros in those places leave none.
    let mended: Vec<f64> = (0..got.len()).map(|at| if is_zero_by_zero(at) { 0.0 } else { got[at] }).collect();
    match by_precision(attention, &mended, loosest) {
        Judgement { ruling: Ruling::Pass, .. } => Judgement { ruling: Ruling::Fail(Cause::MaskedQuery), ..judgement },
        Judgement { ruling: Ruling::Hazard(_), .. } => judgement,
        other => other,
    }
}
