//! Writes floats in the types that a KV cache can have.

use std::array::from_fn;

use bytemuck::{cast_slice, cast_slice_mut};
use conform_ops::{DType, codebook};
use half::{bf16, f16, slice::HalfFloatSliceExt};

const BLOCK: usize = 32;

/// Writes one row.
pub fn encode(dtype: DType, values: &[f32], out: &mut [u8]) {
    match dtype {
        DType::F32 => out.copy_from_slice(cast_slice(values)),
        DType::F16 => cast_slice_mut::<u8, f16>(out).convert_from_f32_slice(values),
        DType::BF16 => cast_slice_mut::<u8, bf16>(out).convert_from_f32_slice(values),
        _ => {
            let blocks = values.as_chunks().0.iter().zip(out.chunks_exact_mut(dtype.block_bytes()));
            blocks.for_each(|(values, out)| quantize(dtype, values, out));
        }
    }
}

/// Writes an f16 and returns what it reads back as. Codes are chosen for that, not for the value before rounding.
fn put_half(value: f32, out: &mut [u8]) -> f32 {
    let half = f16::from_f32(value);
    out[..2].copy_from_slice(&half.to_le_bytes());
    half.to_f32()
}

fn quantize(dtype: DType, values: &[f32; BLOCK], out: &mut [u8]) {
    let (min, max) = values.iter().fold((f32::MAX, f32::MIN), |(min, max), &x| (min.min(x), max.max(x)));
    // Where there are more negative codes than positive, the value of the largest magnitude gets the lowest.
    let extreme = if max > -min { max } else { min };
    let (scale, lowest, highest) = match dtype {
        DType::Q8_0 => (extreme.abs() / 127.0, -127.0, 127.0),
        DType::Q4_0 => (extreme / -8.0, -8.0, 7.0),
        DType::Q5_0 => (extreme / -16.0, -16.0, 15.0),
        DType::Q4_1 => ((max - min) / 15.0, 0.0, 15.0),
        DType::Q5_1 => ((max - min) / 31.0, 0.0, 31.0),
        DType::IQ4_NL => (extreme / -127.0, -127.0, 127.0),
        other => unreachable!("{other} is not a type of the cache"),
    };
    let scale = put_half(scale, out);
    let offset = if lowest == 0.0 { put_half(min, &mut out[2..]) } else { 0.0 };
    let codes = values.map(|value| {
        let steps = if scale == 0.0 { 0.0 } else { ((value - offset) / scale).clamp(lowest, highest) };
        match dtype {
            DType::Q8_0 => steps.round_ties_even() as i8 as u8,
            DType::IQ4_NL => nearest(&codebook::IQ4, steps),
            _ => (steps.round_ties_even() - lowest) as u8,
        }
    });
    let end = out.len();
    if dtype == DType::Q8_0 {
        return out[2..].copy_from_slice(&codes);
    }
    out[end - 16..].copy_from_slice(&from_fn::<u8, 16, _>(|i| (codes[i] & 15) | (codes[i + 16] << 4)));
    if matches!(dtype, DType::Q5_0 | DType::Q5_1) {
        let fifth_bits = codes.iter().rfold(0, |bits, &code| (bits << 1) | u32::from(code >> 4));
        out[end - 20..end - 16].copy_from_slice(&fifth_bits.to_le_bytes());
    }
}

/// The index of the nearest entry of a rising table.
fn nearest(table: &[i8], value: f32) -> u8 {
    table.windows(2).filter(|pair| f32::from(pair[0]) + f32::from(pair[1]) < 2.0 * value).count() as u8
}
