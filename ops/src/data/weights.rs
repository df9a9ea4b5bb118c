//! Weights, generated directly as bytes: random codes under chosen scales. No quantizer runs.
//!
//! Codes that no quantizer writes, and on which correct kernels therefore differ, are left out.

use std::ops::Range;

use super::{Rng, finite_f16, floats, pow2, rows};
use crate::{DType, Layout};

/// How freely a row's scales are chosen. The rows of an `exact` tensor take these in turn.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Scales {
    /// Powers of two and small sub-block scales: every weight is an integer of at most 8 bits, times one unit.
    Plain,
    /// Powers of two, and any sub-block scales.
    PowerOfTwo,
    /// Any scales, so that every bit of a block counts.
    Free,
}

/// The `picked` rows of a weight tensor for a data profile or for `plain`, which has only such rows, with
/// values multiplied by `2^magnitude`.
pub(crate) fn tensor(layout: &Layout, picked: &[usize], profile: &str, magnitude: i64, rng: Rng) -> Vec<u8> {
    let dtype = layout.dtype;
    // Three is coprime with every tile size, so each position in a tile meets each kind of row.
    let scales = |row: usize| match profile {
        "exact" => [Scales::Plain, Scales::PowerOfTwo, Scales::Free][row % layout.shape[1] % 3],
        "plain" => Scales::Plain,
        _ => Scales::Free,
    };
    if dtype.is_quantized() {
        return rows(layout, picked, rng, |index, rng, row| {
            let exponent = magnitude
                + match profile {
                    "exact" => rng.int(-2, 0),
                    "plain" => plain_boost(dtype) - 1,
                    _ => -2,
                };
            rng.fill(row);
            for block in row.chunks_exact_mut(dtype.block_bytes()) {
                restrict_codes(dtype, block);
                set_scales(dtype, scales(index), exponent, rng, block);
            }
        });
    }
    let unit = pow2(magnitude);
    floats(layout, picked, rng, |index, rng, row| match scales(index) {
        Scales::Plain => row.fill_with(|| unit * rng.sign() * rng.int(1, 127) as f64 / 128.0),
        Scales::PowerOfTwo => row.fill_with(|| unit * rng.sign() * rng.int(1, 1023) as f64 / 1024.0),
        Scales::Free if profile == "positive" => row.fill_with(|| unit * (0.5 + rng.uniform()) / 4.0),
        Scales::Free => rng.fill_normal(row, unit / 4.0),
    })
}

/// The bits by which [`shrink_sub_scales`] makes a type's weights smaller.
fn plain_boost(dtype: DType) -> i64 {
    match dtype {
        DType::Q4_K | DType::Q5_K | DType::Q6_K | DType::IQ4_XS => 4,
        DType::IQ2_XXS | DType::IQ2_XS | DType::IQ2_S | DType::IQ3_XXS | DType::IQ3_S => 2,
        _ => 0,
    }
}

fn restrict_codes(dtype: DType, block: &mut [u8]) {
    // Base-3 digits are stored as a fraction of 256, rounded up.
    let ternary = |digits: u32| (digits * 256).div_ceil(243) as u8;
    match dtype {
        // The range is ±127, and SIMD kernels negate codes.
        DType::Q8_0 => block[2..].iter_mut().for_each(|code| *code = if *code == 0x80 { 0x81 } else { *code }),
        // Ternary codes are 0, 1 and 2: a 3 becomes a 1.
        DType::TQ2_0 => block[..64].iter_mut().for_each(|codes| *codes &= !((*codes & 0x55) << 1)),
        DType::TQ1_0 => {
            block[..48].iter_mut().for_each(|byte| *byte = ternary(u32::from(*byte) * 243 / 256));
            block[48..52].iter_mut().for_each(|byte| *byte = ternary(u32::from(*byte) * 81 / 256 * 3));
        }
        _ => {}
    }
}

/// Gives a block scales under which its weights are of the order of `2^exponent`.
fn set_scales(dtype: DType, scales: Scales, exponent: i64, rng: &mut Rng, block: &mut [u8]) {
    let factor = |rng: &mut Rng| match scales {
        Scales::Free => 0.5 + 1.5 * rng.uniform(),
        _ => pow2(rng.int(0, 1)),
    };
    match dtype {
        DType::MXFP4 => block[0] = (126 + exponent + rng.int(0, if scales == Scales::Free { 2 } else { 1 })) as u8,
        // E4M3 with a bias of 7. The sign bit is unused, and 0x7F is NaN.
        DType::NVFP4 => block[..4].fill_with(|| {
            let mantissa = if scales == Scales::Free { rng.int(0, 7) } else { 0 };
            ((6 + exponent + rng.int(0, 1)) * 8 + mantissa).clamp(1, 0x7E) as u8
        }),
        _ => {
            let (at, typical_bits) = scale_field(dtype);
            let scale = rng.sign() * factor(rng) * pow2(exponent - typical_bits);
            if scales == Scales::Plain {
                shrink_sub_scales(dtype, block);
            }
            store_f16(dtype, block, at, scale);
            if let Some(ratio) = minimum_ratio(dtype) {
                store_f16(dtype, block, at + 2, scale * ratio * factor(rng));
            }
        }
    }
}

/// The offset of a block's f16 scale, and the base-2 logarithm of a typical weight under a scale of 1.
fn scale_field(dtype: DType) -> (usize, i64) {
    match dtype {
        DType::Q1_0 | DType::Q2_0 => (0, 0),
        DType::Q4_0 | DType::Q4_1 => (0, 2),
        DType::Q5_0 | DType::Q5_1 | DType::IQ1_S => (0, 3),
        DType::Q8_0 | DType::IQ4_NL | DType::IQ2_XXS | DType::IQ2_XS | DType::IQ2_S => (0, 6),
        DType::IQ3_XXS | DType::IQ3_S => (0, 7),
        DType::Q4_K => (0, 8),
        DType::Q5_K => (0, 9),
        DType::IQ4_XS => (0, 10),
        DType::Q2_K => (80, 4),
        DType::Q3_K => (108, 5),
        DType::Q6_K => (208, 10),
        DType::IQ1_M => (48, 3),
        DType::TQ1_0 => (52, 0),
        DType::TQ2_0 => (64, 0),
        other => panic!("{other} has no f16 scale"),
    }
}

/// For types with a second f16 field, the multiple of the scale that roughly centres the weights on zero.
fn minimum_ratio(dtype: DType) -> Option<f64> {
    match dtype {
        DType::Q4_1 => Some(-4.0),
        DType::Q5_1 => Some(-8.0),
        DType::Q2_K => Some(1.0),
        DType::Q4_K => Some(4.0),
        DType::Q5_K => Some(8.0),
        _ => None,
    }
}

fn store_f16(dtype: DType, block: &mut [u8], at: usize, value: f64) {
    let bits = finite_f16(value).to_bits();
    if dtype == DType::IQ1_M {
        // The scale is spread over the top nibbles of four 16-bit words.
        for nibble in 0..4 {
            let byte = &mut block[at + 2 * nibble + 1];
            *byte = (*byte & 0x0F) | (((bits >> (4 * nibble)) as u8) << 4);
        }
    } else {
        block[at..at + 2].copy_from_slice(&bits.to_le_bytes());
    }
}

/// Clears high bits of the sub-block scales, in the types whose weights would otherwise need more than 8 bits.
fn shrink_sub_scales(dtype: DType, block: &mut [u8]) {
    let mut keep = |bytes: Range<usize>, step: usize, mask: u8| bytes.step_by(step).for_each(|at| block[at] &= mask);
    match dtype {
        DType::Q4_K | DType::Q5_K => {
            keep(4..12, 1, 0x03);
            keep(12..16, 1, 0x33);
            // Under a scale of zero the codes would not count.
            (4..8).chain(12..16).for_each(|at| block[at] |= 1);
        }
        DType::Q6_K => block[192..208].iter_mut().for_each(|scale| *scale = (*scale & 2) | 1),
        DType::IQ2_XXS => keep(9..66, 8, 0x1F),
        DType::IQ2_XS => keep(66..74, 1, 0x11),
        DType::IQ2_S => keep(74..82, 1, 0x11),
        DType::IQ3_XXS => keep(69..98, 4, 0x1F),
        DType::IQ3_S => keep(106..110, 1, 0x33),
        // Its codes already take 8 bits, so each sub-block gets 33, which stands for 1.
        DType::IQ4_XS => block[2..8].copy_from_slice(&[0xAA, 0xAA, 0x11, 0x11, 0x11, 0x11]),
        _ => {}
    }
}
