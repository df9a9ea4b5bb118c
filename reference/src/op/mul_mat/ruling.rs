//! The ruling on a product: which class explains its errors and, if none does, whether the range of f16 does.

use half::{bf16, f16};

use super::Product;
use crate::{
    Cause, Class, Judgement,
    judge::{Fit, range},
    precision::{
        Allowance, F16_MAX,
        mul_mat::{Fingerprint, after_additions, ladder, widest_ladder},
    },
};

pub(super) fn judge(product: &Product, got: &[f64], loosest: Class) -> Judgement {
    let fingerprint = Fingerprint {
        all_f16: got.iter().all(|&value| f16::from_f32(value as f32).to_f64() == value),
        all_bf16: got.iter().all(|&value| bf16::from_f32(value as f32).to_f64() == value),
    };
    let ladders =
        [ladder(product.weights, product.f32_precision, fingerprint), widest_ladder(product.weights, fingerprint)];
    let allowances = |shortcuts| {
        move |index| {
            let site = product.site(index);
            match product.addends.get(index) {
                Some(&(_, magnitude)) => after_additions(site.allowance(shortcuts), shortcuts, site.value, magnitude),
                None => site.allowance(shortcuts),
            }
        }
    };
    range::rule(
        &product.expected,
        got,
        range::at_most(loosest, ladders),
        allowances,
        |index| product.scale(index),
        |shortcuts, index| product.site(index).may_underflow(shortcuts),
        |misfit, allowances| out_of_range(product, got, misfit, allowances),
    )
}

/// The cause, if the answer is right wherever nothing can leave the range of f16, and bears its marks elsewhere.
fn out_of_range(product: &Product, got: &[f64], misfit: &Fit, allowances: &[Allowance]) -> Option<Cause> {
    let expected = &product.expected;
    let wrong =
        range::wrong_where_exposed(expected, got, misfit, |at| product.site(at).may_overflow(), |at| allowances[at])?;
    // An infinite block sum reaches every output of its token.
    let by_block_sum = |&index: &usize| {
        let site = product.site(index);
        site.block_sum_may_overflow() && !site.operand_overflows() && !got[index].is_finite()
    };
    if wrong.len().is_multiple_of(expected.shape[0]) && wrong.iter().all(by_block_sum) {
        return Some(Cause::BlockSumOverflow);
    }
    range::overflow_cause(expected, got, &wrong, |at| {
        product.site(at).operand_overflows() || product.site(at).value.abs() > F16_MAX
    })
}
