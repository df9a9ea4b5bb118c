//! The codes of each quantized type, as a signed byte for each weight.

use conform_ops::{DType, codebook};

use super::bits::{add_fields, add_planes, add_runs, bits, fields, word32, words};
use crate::FP4;

#[inline(always)]
fn look_up(codes: &mut [i8], table: &[i8]) {
    let table = &table[..16];
    codes.iter_mut().for_each(|code| *code = table[*code as usize & 15]);
}

/// Copies codebook entries that are `width` long.
#[inline(always)]
fn gather(codes: &mut [i8], book: &[i8], width: usize, indices: impl Iterator<Item = usize>) {
    for (codes, index) in codes.chunks_exact_mut(width).zip(indices) {
        codes.copy_from_slice(&book[index * width..][..width]);
    }
}

/// Negates the codes whose bits are set, eight for each byte.
#[inline(always)]
fn negate(codes: &mut [i8], signs: impl Iterator<Item = u8>) {
    for (codes, signs) in codes.chunks_exact_mut(8).zip(signs) {
        codes.iter_mut().zip(bits(signs)).for_each(|(code, bit)| *code = (*code ^ -(bit as i8)) + bit as i8);
    }
}

/// Completes seven signs with their parity.
fn eight_signs(seven: u32) -> u8 {
    let seven = (seven & 0x7F) as u8;
    if seven.count_ones().is_multiple_of(2) { seven } else { seven | 0x80 }
}

/// Low bytes of indices joined with their high bits.
fn indices(low: &[u8], high: impl Iterator<Item = u8>) -> impl Iterator<Item = usize> {
    low.iter().zip(high).map(|(&low, high)| usize::from(u16::from_le_bytes([low, high])))
}

/// What a field of zeros stands for.
#[inline(always)]
fn lowest_code(dtype: DType) -> i8 {
    match dtype {
        DType::Q1_0 | DType::Q2_0 | DType::TQ1_0 | DType::TQ2_0 => -1,
        DType::Q3_K => -4,
        DType::Q4_0 => -8,
        DType::Q5_0 => -16,
        DType::Q6_K => -32,
        _ => 0,
    }
}

/// Unpacks the block `b`.
#[inline(always)]
pub(super) fn unpack(dtype: DType, b: &[u8], codes: &mut [i8]) {
    codes.fill(lowest_code(dtype));
    let sign_words = |word: u32| [0, 7, 14, 21].map(|shift| eight_signs(word >> shift));
    match dtype {
        DType::Q4_0 | DType::Q4_1 => add_planes(codes, &b[b.len() - 16..], 4, 1),
        DType::Q5_0 | DType::Q5_1 => {
            let (high, low) = b[b.len() - 20..].split_at(4);
            add_planes(codes, low, 4, 1);
            add_fields(codes, high, 1, 16);
        }
        DType::Q8_0 => codes.copy_from_slice(bytemuck::cast_slice(&b[2..])),
        DType::Q1_0 => add_fields(codes, &b[2..], 1, 2),
        DType::Q2_0 => add_fields(codes, &b[2..], 2, 1),
        DType::TQ2_0 => add_runs(codes, &b[..64], 32, 2, 1),
        DType::TQ1_0 => {
            for (first, bytes, digits) in [(0, &b[..32], 5), (160, &b[32..48], 5), (240, &b[48..52], 4)] {
                for (index, &byte) in bytes.iter().enumerate() {
                    // Multiplying a fraction by 3 carries its next digit out.
                    let mut fraction = u16::from(byte);
                    for digit in 0..digits {
                        fraction = (fraction & 0xFF) * 3;
                        codes[first + digit * bytes.len() + index] += (fraction >> 8) as i8;
                    }
                }
            }
        }
        DType::Q2_K => add_runs(codes, &b[16..80], 32, 2, 1),
        DType::Q3_K => {
            add_runs(codes, &b[32..96], 32, 2, 1);
            add_planes(codes, &b[..32], 1, 4);
        }
        DType::Q4_K => add_runs(codes, &b[16..], 32, 4, 1),
        DType::Q5_K => {
            add_runs(codes, &b[48..], 32, 4, 1);
            add_planes(codes, &b[16..48], 1, 16);
        }
        DType::Q6_K => {
            add_runs(codes, &b[..128], 64, 4, 1);
            add_runs(codes, &b[128..192], 32, 2, 16);
        }
        DType::MXFP4 | DType::NVFP4 | DType::IQ4_NL | DType::IQ4_XS => {
            add_runs(codes, &b[b.len() - codes.len() / 2..], if dtype == DType::NVFP4 { 8 } else { 16 }, 4, 1);
            look_up(codes, if dtype.is_fp4() { &FP4 } else { &codebook::IQ4 });
        }
        DType::IQ2_XXS => {
            let parts = || b[2..].chunks_exact(8);
            gather(codes, &codebook::IQ2_XXS, 8, parts().flat_map(|part| &part[..4]).map(|&index| index.into()));
            negate(codes, parts().flat_map(|part| sign_words(word32(&part[4..]))));
        }
        DType::IQ2_XS => {
            gather(codes, &codebook::IQ2_XS, 8, words(&b[2..66]).map(|word| usize::from(word & 0x1FF)));
            negate(codes, words(&b[2..66]).map(|word| eight_signs((word >> 9).into())));
        }
        DType::IQ2_S => {
            gather(codes, &codebook::IQ2_S, 8, indices(&b[2..34], fields(&b[66..74], 2)));
            negate(codes, b[34..66].iter().copied());
        }
        DType::IQ3_XXS => {
            gather(codes, &codebook::IQ3_XXS, 4, b[2..66].iter().map(|&index| index.into()));
            negate(codes, b[66..].chunks_exact(4).flat_map(|word| sign_words(word32(word))));
        }
        DType::IQ3_S => {
            gather(codes, &codebook::IQ3_S, 4, indices(&b[2..66], fields(&b[66..74], 1)));
            negate(codes, b[74..106].iter().copied());
        }
        DType::IQ1_S => {
            let nibble = |word: u16, shift: u16| ((word >> shift) & 7 | (word >> 15) << 3) as u8;
            let nibbles = words(&b[34..]).flat_map(|word| [0, 3, 6, 9].map(|shift| nibble(word, shift)));
            unpack_iq1(codes, &b[2..34], nibbles);
        }
        DType::IQ1_M => unpack_iq1(codes, &b[..32], fields(&b[32..48], 4)),
        other => unreachable!("{other} has no codes that we know"),
    }
}

/// Codes in eighths. Each nibble holds the top three bits of an index, under the direction of the shift.
fn unpack_iq1(codes: &mut [i8], low: &[u8], nibbles: impl Iterator<Item = u8>) {
    for ((codes, &low), nibble) in codes.chunks_exact_mut(8).zip(low).zip(nibbles) {
        let entry = &codebook::IQ1[usize::from(u16::from_le_bytes([low, nibble & 7])) * 8..];
        let shift = if nibble < 8 { 1 } else { -1 };
        codes.iter_mut().zip(entry).for_each(|(code, value)| *code = 8 * value + shift);
    }
}
