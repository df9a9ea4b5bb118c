//! The scales and offsets of each quantized type, one of each for every run of weights.

use conform_ops::DType;
use half::f16;

use super::bits::{add_fields, add_planes, fields, half, word32, words};

/// Spreads `factor` times each value over an equal share of the runs.
#[inline(always)]
fn spread<const N: usize>(runs: &mut [f32], factor: f32, values: impl IntoIterator<Item = impl Into<f32>>) {
    let share = runs.len() / N;
    runs.chunks_exact_mut(share).zip(values).for_each(|(runs, value)| runs.fill(factor * value.into()));
}

fn odd(half: u8) -> u8 {
    2 * half + 1
}

/// The 6-bit scales of the eight sub-blocks of q4_K or q5_K, and then their minima. Four of each lie whole in the
/// first eight bytes, under the top bits of the other four, whose low nibbles are in the last four bytes.
#[inline(always)]
pub fn k_scales(packed: &[u8; 12]) -> [u8; 16] {
    let (scales, minima, nibbles) = (word32(packed), word32(&packed[4..]), word32(&packed[8..]));
    let split = |top: u32, low: u32| ((top >> 2) & 0x3030_3030) | (low & 0x0F0F_0F0F);
    let words = [scales & 0x3F3F_3F3F, split(scales, nibbles), minima & 0x3F3F_3F3F, split(minima, nibbles >> 4)];
    bytemuck::cast(words.map(u32::to_le))
}

/// Unpacks the block `b`. Offsets are left alone if the type has none.
#[inline(always)]
pub(super) fn unpack(dtype: DType, b: &[u8], scales: &mut [f32], offsets: &mut [f32]) {
    let last_half = half(&b[b.len() - 2..]);
    let top_nibbles = |first: usize, step: usize| b[first..].iter().step_by(step).map(|byte| odd(byte >> 4));
    match dtype {
        DType::Q4_1 | DType::Q5_1 => {
            scales.fill(half(b));
            offsets.fill(half(&b[2..]));
        }
        DType::TQ1_0 | DType::TQ2_0 => scales.fill(last_half),
        DType::MXFP4 => scales.fill((f32::from(b[0]) - 128.0).exp2()),
        DType::NVFP4 => {
            // An E4M3 moved into the bits of an f16 is 256 times too small; the codes are twice too large.
            let value =
                |&byte: &u8| if byte == 0x7F { 0.0 } else { f16::from_bits(u16::from(byte & 0x7F) << 7).to_f32() };
            spread::<4>(scales, 128.0, b[..4].iter().map(value));
        }
        DType::Q2_K => {
            spread::<16>(scales, half(&b[80..]), b[..16].iter().map(|byte| byte & 15));
            spread::<16>(offsets, -last_half, b[..16].iter().map(|byte| byte >> 4));
        }
        DType::Q3_K => {
            let mut values = [-32; 16];
            add_planes(&mut values, &b[96..104], 4, 1);
            add_planes(&mut values, &b[104..108], 2, 16);
            spread::<16>(scales, last_half, values);
        }
        DType::Q4_K | DType::Q5_K => {
            let values = k_scales(&b[4..].as_chunks().0[0]);
            spread::<8>(scales, half(b), values[..8].iter().copied());
            spread::<8>(offsets, -half(&b[2..]), values[8..].iter().copied());
        }
        DType::Q6_K => spread::<16>(scales, last_half, b[192..208].iter().map(|&byte| byte as i8)),
        DType::IQ4_XS => {
            let mut values = [-32; 8];
            add_fields(&mut values, &b[4..8], 4, 1);
            add_fields(&mut values, &b[2..4], 2, 16);
            spread::<8>(scales, half(b), values);
        }
        DType::IQ2_XXS => spread::<8>(scales, half(b) / 8.0, top_nibbles(9, 8)),
        DType::IQ2_XS | DType::IQ2_S => spread::<16>(scales, half(b) / 8.0, fields(&b[b.len() - 8..], 4).map(odd)),
        DType::IQ3_XXS => spread::<8>(scales, half(b) / 4.0, top_nibbles(69, 4)),
        DType::IQ3_S => spread::<8>(scales, half(b), fields(&b[106..], 4).map(odd)),
        DType::IQ1_S => spread::<8>(scales, half(b) / 8.0, words(&b[34..]).map(|word| odd((word >> 12) as u8 & 7))),
        DType::IQ1_M => {
            let scale = half(&[(b[49] >> 4) | (b[51] & 0xF0), (b[53] >> 4) | (b[55] & 0xF0)]);
            let values = words(&b[48..]).flat_map(|word| [0, 3, 6, 9].map(|shift| odd((word >> shift) as u8 & 7)));
            spread::<16>(scales, scale / 8.0, values);
        }
        _ => scales.fill(half(b)),
    }
}
