//! The ruling on a product: which class explains its errors and, if none does, whether the range of f16 does.

use conform_ops::DType;
use half::{bf16, f16};

use super::Product;
use crate::{
    Cause, Class, Judgement,
    judge::{Fit, Leeway, Model, range},
    precision::{
        Allowance, F16_MAX, Shortcuts, U_F32,
        mul_mat::{Fingerprint, after_additions, ladder, unpromised_accumulator, widest_ladder},
    },
};

impl Model for Product {
    fn allowances(&self, shortcuts: Shortcuts) -> impl Fn(usize) -> Allowance {
        move |position| {
            let site = self.site(position);
            match self.addends.get(position) {
                Some(&(_, magnitude)) => after_additions(site.allowance(shortcuts), shortcuts, site.value, magnitude),
                None => site.allowance(shortcuts),
            }
        }
    }

    /// A sum may cancel, or miss a token's outliers, so its scale is at least what such operands usually give.
    fn scale(&self, position: usize) -> f64 {
        let site = self.site(position);
        let usual = site.row.energy * site.token.values.energy / self.row_len as f64;
        self.expected.values[position].powi(2).max(site.moments.energy).max(usual).sqrt()
    }

    fn may_underflow(&self, shortcuts: Shortcuts, position: usize) -> bool {
        self.site(position).may_underflow(shortcuts)
    }

    fn inherent_error(&self, shortcuts: Shortcuts, position: usize) -> f64 {
        self.site(position).inherent_error(shortcuts)
    }
}

/// Whether the product came in a 16-bit type. Fused additions come after that, in f32, and are taken off first.
fn fingerprint(product: &Product, got: &[f64]) -> Fingerprint {
    let is_all = |round: fn(f32) -> f64| {
        got.iter().enumerate().all(|(position, &value)| match product.addends.get(position) {
            None => round(value as f32) == value,
            Some(&(added, magnitude)) => {
                let own = value - added;
                (round(own as f32) - own).abs() <= 4.0 * U_F32 * (value.abs() + magnitude)
            }
        })
    };
    Fingerprint {
        all_f16: is_all(|value| f16::from_f32(value).to_f64()),
        all_bf16: is_all(|value| bf16::from_f32(value).to_f64()),
    }
}

fn contract(product: &Product, fingerprint: Fingerprint) -> Vec<(Class, Shortcuts)> {
    let mut contract = ladder(product.weights, product.f32_precision, fingerprint);
    if product.is_recorded && product.weights == DType::F32 && !product.f32_precision {
        contract.push(unpromised_accumulator());
    }
    contract
}

/// The most that any answer may do within the classes up to `loosest`.
pub(super) fn widest(product: &Product, loosest: Class) -> Shortcuts {
    let rungs = contract(product, Fingerprint::default());
    rungs.into_iter().rfind(|(class, _)| *class <= loosest).expect("every contract has f32").1
}

/// cuBLAS may give the product of bf16 weights in bf16.
pub(super) fn leeways(product: &Product) -> Vec<Leeway> {
    let fingerprint = Fingerprint { all_f16: false, all_bf16: product.weights == DType::BF16 };
    let (_, widest) = contract(product, fingerprint).pop().expect("a ladder has a rung");
    Leeway::of_model(&product.expected, product, widest)
}

pub(super) fn judge(product: &Product, got: &[f64], loosest: Class) -> Judgement {
    let fingerprint = fingerprint(product, got);
    let ladders = [contract(product, fingerprint), widest_ladder(product.weights, fingerprint)];
    range::rule(&product.expected, got, range::at_most(loosest, ladders), product, |misfit, allowances| {
        out_of_range(product, got, misfit, allowances)
    })
}

/// The cause, if the answer is right wherever nothing can leave the range of f16, and bears its marks elsewhere.
fn out_of_range(
    product: &Product,
    got: &[f64],
    misfit: &Fit,
    allowances: &dyn Fn(usize) -> Allowance,
) -> Option<Cause> {
    let expected = &product.expected;
    let wrong = range::wrong_where_exposed(expected, got, misfit, |at| product.site(at).may_overflow(), allowances)?;
    // An infinite block sum reaches every output of its token.
    let by_block_sum = |&index: &usize| {
        let site = product.site(index);
        site.block_sum_may_overflow() && !site.operand_overflows() && !got[index].is_finite()
    };
    // Where every one of those sums can overflow too, a kernel with no 8-bit code gives the same answer.
    let has_no_other_cause = wrong.iter().any(|&index| !product.site(index).sum_may_overflow());
    if wrong.len().is_multiple_of(expected.shape[0]) && wrong.iter().all(by_block_sum) && has_no_other_cause {
        return Some(Cause::BlockSumOverflow);
    }
    // Fused additions come after the clamp, in f32.
    let is_clamped = |&index: &usize| {
        let Some(&(added, magnitude)) = product.addends.get(index) else { return false };
        ((got[index] - added).abs() - F16_MAX).abs() <= 4.0 * U_F32 * (F16_MAX + magnitude)
    };
    if wrong.iter().any(is_clamped) {
        return Some(Cause::F16Clamp);
    }
    range::overflow_cause(expected, got, &wrong, |at| {
        product.site(at).operand_overflows() || product.site(at).value.abs() > F16_MAX
    })
}
