//! The ruling on a product: which class explains its errors and, if none does, whether the range of f16 does.

use conform_ops::DType;
use half::{bf16, f16};

use super::Product;
use crate::{
    Cause, Check, Class, Judgement, Ruling,
    judge::{Fit, climb},
    precision::{
        Allowance, F16_MAX, loss_limit,
        mul_mat::{Fingerprint, Shortcuts, ladder},
    },
};

pub(super) fn judge(product: &Product, got: &[f64]) -> Judgement {
    let fingerprint = Fingerprint {
        all_f16: got.iter().all(|&value| f16::from_f32(value as f32).to_f64() == value),
        all_bf16: got.iter().all(|&value| bf16::from_f32(value as f32).to_f64() == value),
    };
    let allowance = |shortcuts, index| product.site(index).allowance(shortcuts);
    let contract = ladder(product.weights, product.f32_precision, fingerprint);
    let misfit = match climb(&product.expected, got, &contract, allowance) {
        Ok((class, shortcuts, fit)) => return within_contract(product, got, class, shortcuts, fit),
        Err(misfit) => misfit,
    };
    // What the op's loosest contract, that of 16-bit weights at the default precision, would allow.
    let widest = ladder(if product.weights == DType::F32 { DType::F16 } else { product.weights }, false, fingerprint);
    if let Some(cause) = out_of_range(product, got, &misfit, widest[widest.len() - 1].1) {
        return misfit.into_judgement(Ruling::Hazard(cause), None);
    }
    match (widest != contract).then(|| climb(&product.expected, got, &widest, allowance)) {
        Some(Ok((class, ..))) => misfit.into_judgement(Ruling::Fail(Cause::LowPrecision), Some(class)),
        _ => misfit.into_judgement(Ruling::Fail(Cause::Unknown), None),
    }
}

/// Rounding explains the errors; the answer still passes only if each token's outputs keep their meaning.
fn within_contract(product: &Product, got: &[f64], class: Class, shortcuts: Shortcuts, fit: Fit) -> Judgement {
    let m = product.expected.shape[0];
    let loss = |token: usize| {
        let (mut errors, mut scales) = (0.0, f64::MIN_POSITIVE);
        for (index, got) in (token * m..).zip(&got[token * m..][..m]) {
            let site = product.site(index);
            errors += (got - site.value).powi(2);
            // A sum may cancel, or miss a token's outliers, so its scale is at least what such operands usually give.
            let usual = site.row.energy * site.token.values.energy / product.row_len as f64;
            scales += site.value.powi(2).max(site.moments.energy).max(usual);
        }
        (errors / scales).sqrt()
    };
    let losses = (0..product.tokens.len()).map(|token| (token, loss(token)));
    let (token, loss) = losses.max_by(|a, b| a.1.total_cmp(&b.1)).expect("a product has a token");
    if loss <= loss_limit(m) || shortcuts.fp4_activations {
        return fit.into_judgement(Ruling::Pass, Some(class));
    }
    let cause = if (token * m..(token + 1) * m).any(|index| product.site(index).may_underflow(shortcuts)) {
        Cause::F16Underflow
    } else if shortcuts.f16_accumulator {
        Cause::F16Stall
    } else {
        Cause::Unknown
    };
    let judgement = fit.into_judgement(Ruling::Hazard(cause), Some(class));
    Judgement { check: Check::Loss, error: loss, limit: loss_limit(m), ..judgement }
}

/// The cause, if the answer is right wherever nothing can leave the range of f16, and bears its marks elsewhere.
fn out_of_range(product: &Product, got: &[f64], misfit: &Fit, shortcuts: Shortcuts) -> Option<Cause> {
    let exposed = |index| {
        let site = product.site(index);
        site.operand_overflows() || site.sum_may_overflow() || site.block_sum_may_overflow()
    };
    let wrong: Vec<usize> = misfit.wrong.iter().copied().filter(|&index| exposed(index)).collect();
    let allowance = |index| if exposed(index) { Allowance::EXCUSED } else { product.site(index).allowance(shortcuts) };
    if wrong.is_empty() || !product.expected.fit(got, allowance).passes() {
        return None;
    }
    let m = product.expected.shape[0];
    // An infinite block sum reaches every output of its token.
    let by_block_sum = |&index: &usize| {
        let site = product.site(index);
        site.block_sum_may_overflow() && !site.operand_overflows() && !got[index].is_finite()
    };
    if wrong.len().is_multiple_of(m) && wrong.iter().all(by_block_sum) {
        Some(Cause::BlockSumOverflow)
    } else if wrong.iter().any(|&index| got[index].abs() == F16_MAX) {
        Some(Cause::F16Clamp)
    } else if wrong.iter().any(|&index| !got[index].is_finite()) {
        Some(Cause::F16Overflow)
    } else {
        // Kernels that split k clamp each part, so the clamp shows only as a result that is too small.
        let shrunk = |index: &&usize| got[**index].abs() < product.expected.values[**index].abs();
        let beyond =
            |&index: &usize| product.site(index).operand_overflows() || product.site(index).value.abs() > F16_MAX;
        (wrong.iter().any(beyond) && 3 * wrong.iter().filter(shrunk).count() >= 2 * wrong.len())
            .then_some(Cause::F16Clamp)
    }
}
