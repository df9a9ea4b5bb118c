//! What converting between a stored type and f32 may lose.

use conform_ops::DType;

use super::{Bounded, F16_MAX, F16_MIN_NORMAL, U_BF16, U_F16, U_F32, exact};

/// A weight decoded to f32: up to two products and a sum, each of which may truncate. Floats are not rounded.
pub(crate) fn decoded(dtype: DType, value: f64, offset: f64) -> Bounded {
    exact(value).widened(if dtype.is_quantized() { 6.0 * U_F32 * (value.abs() + offset.abs()) } else { 0.0 })
}

/// One block of values as it reads back after being written to a KV cache.
///
/// The step is fixed by the format: the block's range over its codes. A value is rounded to the nearest code, so it
/// moves by half a step, and a tie may go either way. The f16 scale and minimum are each off by up to an ulp.
pub(crate) fn quantized(dtype: DType, block: &[f64]) -> impl Iterator<Item = Bounded> {
    let (min, max) = block.iter().fold((f64::MAX, f64::MIN), |(min, max), &x| (min.min(x), max.max(x)));
    let largest = max.max(-min);
    let (step, codes) = match dtype {
        DType::Q8_0 => (largest / 127.0, 127.0),
        DType::Q4_0 => (largest / 8.0, 8.0),
        DType::Q5_0 => (largest / 16.0, 16.0),
        DType::Q4_1 => ((max - min) / 15.0, 15.0),
        DType::Q5_1 => ((max - min) / 31.0, 31.0),
        // Its widest gap is 24 of 127. Its scale is searched for and then fitted, which moves the far end by 10%.
        DType::IQ4_NL => (largest * (24.0 / 127.0 + 0.2), 127.0),
        _ => (0.0, 0.0),
    };
    let flushed =
        if largest > 0.0 && step.min(largest / codes) < F16_MIN_NORMAL { max - min + F16_MIN_NORMAL } else { 0.0 };
    let scales = 2.0 * U_F16 * (largest + step * codes).min(3.0 * largest) + flushed;
    block.iter().map(move |&value| {
        // These two give the extreme code to the largest value, so the other side ends one step short.
        let clipped = if matches!(dtype, DType::Q4_0 | DType::Q5_0) && value.abs() < largest {
            value.abs() - largest + step
        } else {
            0.0
        };
        let tied = matches!(dtype, DType::Q4_0 | DType::Q5_0) && min == -max;
        match dtype.is_quantized() {
            true => exact(value).widened(if tied { step } else { clipped.max(step / 2.0) } + scales),
            false => exact(value).stored(dtype),
        }
    })
}

/// A row as it reads back from a type whose quantizer searches for its scales and codes. Each limit is on the 2-norm of
/// the row's errors, since a search may give one value up for the others.
///
/// Spreading the type's levels evenly over the row's range would lose at most half a step of each value, and a search
/// keeps only what does better. Nor does it do worse than zeros. So this sees wrong rows, and not a poor search.
/// What lies [beyond the type's scales](beyond_scales) is lost besides.
pub(crate) fn searched(dtype: DType, row: &[f64]) -> impl Iterator<Item = Bounded> {
    let levels = match dtype {
        DType::Q6_K => 64.0,
        DType::Q5_K => 32.0,
        DType::Q4_K => 16.0,
        // Their levels are uneven, and their widest gap is that of this many even ones.
        DType::IQ4_XS => 11.0,
        DType::Q3_K | DType::NVFP4 => 7.0,
        DType::MXFP4 | DType::Q2_K | DType::IQ3_S | DType::IQ3_XXS => 4.0,
        _ => 2.0,
    };
    let half_step = row.iter().fold(0.0, |largest, value| value.abs().max(largest)) / (levels - 1.0);
    let size = row.iter().map(|value| value * value).sum::<f64>().sqrt() * (1.0 + 2.0 * U_F16);
    let limit = size.min(half_step * (row.len() as f64).sqrt()) + beyond_scales(dtype, row);
    row.iter().map(move |&value| exact(value).widened(limit))
}

/// A row of bell-shaped values as it reads back from a cache of which only the bits for each value are known. The limit is
/// on the 2-norm of the row's errors.
///
/// At most one bit of each value goes to scales, which leaves `b` for its code. The plainest quantizer spreads those codes
/// evenly between the extremes of a block, which are at most 5 deviations out; its errors are uniform within a step of
/// `10 / 2^b`, so they come to `2.9 / 2^b` of the row. The limit is `4 / 2^b`, and short of losing the row. Attention may
/// pass the values through f16, or bf16, however fine the cache is.
pub(crate) fn cached(bits: f64, row: &[f64]) -> impl Iterator<Item = Bounded> {
    let share = (4.0 / (bits - 1.0).exp2()).clamp(2.0 * U_BF16, 0.9);
    let limit = share * row.iter().map(|value| value * value).sum::<f64>().sqrt();
    row.iter().map(move |&value| exact(value).widened(limit))
}

/// The 2-norm of what no quantizer can keep of a row, because the type's scales have a least step and a largest value.
///
/// A scale is rounded by half its least step, and that is multiplied by the largest code. In NVFP4 the step is 2^-9 and the
/// code 6, and the scales end at 448. The scales of MXFP4 have the range of f32. The others are f16, with a step of 2^-24;
/// the largest code under one is q6_K's 128 × 32, and [`without_overflow`] deals with their other end.
fn beyond_scales(dtype: DType, row: &[f64]) -> f64 {
    let (rounded, largest) = match dtype {
        DType::NVFP4 => (6.0 / 1024.0, 6.0 * 448.0),
        DType::MXFP4 => return 0.0,
        _ => (4096.0 * U_F32 / 2.0, f64::INFINITY),
    };
    let lost = row.iter().map(|value| (value.abs() - largest).max(rounded));
    lost.map(|lost| lost * lost).sum::<f64>().sqrt()
}

/// A value that is moved to a tensor of its own type. It may pass through f32, where a subnormal f16 can be flushed.
pub(crate) fn moved(dtype: DType, value: Bounded) -> Bounded {
    let is_subnormal = dtype == DType::F16 && value.value.abs() < F16_MIN_NORMAL;
    if is_subnormal { value.widened(value.value.abs()) } else { value }
}

/// An answer with the right values wherever the output's own type could not hold them, if there are such places.
///
/// An f16 value or scale then becomes infinite, or the largest number, in a correct kernel.
pub(crate) fn without_overflow(dtype: DType, want: &[f64], got: &[f64]) -> Option<Vec<f64>> {
    let mut mended = got.to_vec();
    let mut has_overflow = false;
    let blocks = mended.chunks_mut(dtype.block_len()).zip(want.chunks(dtype.block_len()));
    for (got, want) in blocks.filter(|_| dtype == DType::F16 || dtype.is_quantized()) {
        let is_beyond = want.iter().any(|value| value.abs() * (1.0 + 2.0 * U_F16) > F16_MAX);
        if is_beyond && got.iter().any(|value| value.is_nan() || value.abs() >= F16_MAX) {
            got.copy_from_slice(want);
            has_overflow = true;
        } else if dtype == DType::F16 && got[0].is_infinite() {
            // A value just within the range may be off by enough to leave it. The oracle knows how much that is.
            got[0] = F16_MAX.copysign(got[0]);
            has_overflow = true;
        }
    }
    has_overflow.then_some(mended)
}
