//! Unpacks blocks of any quantized type into one form that SIMD code can take: a signed byte for each weight, and
//! a scale and an offset for each 16.

use conform_ops::{DType, codebook};
use half::f16;

/// Weights under one scale.
pub(super) const RUN: usize = 16;

/// Twice the E2M1 values, which makes them integers.
const FP4: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

/// A row of weights, each `scales[i / RUN] * codes[i] + offsets[i / RUN]`.
#[derive(Default)]
pub(super) struct Codes {
    pub codes: Vec<i8>,
    pub scales: Vec<f32>,
    pub offsets: Vec<f32>,
}

fn half(bytes: &[u8]) -> f32 {
    f16::from_le_bytes([bytes[0], bytes[1]]).to_f32()
}

fn words(bytes: &[u8]) -> impl Iterator<Item = u16> {
    bytes.as_chunks().0.iter().map(|pair| u16::from_le_bytes(*pair))
}

fn word32(bytes: &[u8]) -> u32 {
    u32::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3]])
}

/// The fields of `width` bits in each byte, lowest first.
fn fields(bytes: &[u8], width: usize) -> impl Iterator<Item = u8> {
    bytes.iter().flat_map(move |byte| (0..8).step_by(width).map(move |shift| (byte >> shift) & ((1 << width) - 1)))
}

/// Adds `weight` times each field to the codes: the lowest field of every byte, then the next, and so on.
fn add_planes(codes: &mut [i8], bytes: &[u8], width: usize, weight: i8) {
    for (plane, codes) in codes.chunks_exact_mut(bytes.len()).enumerate() {
        for (code, byte) in codes.iter_mut().zip(bytes) {
            *code += weight * ((byte >> (plane * width)) & ((1 << width) - 1)) as i8;
        }
    }
}

/// [`add_planes`] for each run of `run` bytes in turn.
fn add_runs(codes: &mut [i8], bytes: &[u8], run: usize, width: usize, weight: i8) {
    for (codes, bytes) in codes.chunks_exact_mut(run * 8 / width).zip(bytes.chunks_exact(run)) {
        add_planes(codes, bytes, width, weight);
    }
}

fn add_fields(codes: &mut [i8], bytes: &[u8], width: usize, weight: i8) {
    codes.iter_mut().zip(fields(bytes, width)).for_each(|(code, field)| *code += weight * field as i8);
}

fn look_up(codes: &mut [i8], table: &[i8]) {
    codes.iter_mut().for_each(|code| *code = table[*code as usize]);
}

/// Copies codebook entries that are `width` long.
fn gather(codes: &mut [i8], book: &[i8], width: usize, indices: impl Iterator<Item = usize>) {
    for (codes, index) in codes.chunks_exact_mut(width).zip(indices) {
        codes.copy_from_slice(&book[index * width..][..width]);
    }
}

/// Negates the codes whose bits are set, eight for each byte.
fn negate(codes: &mut [i8], signs: impl Iterator<Item = u8>) {
    for (codes, signs) in codes.chunks_exact_mut(8).zip(signs) {
        codes.iter_mut().enumerate().for_each(|(bit, code)| *code *= 1 - 2 * ((signs >> bit) & 1) as i8);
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

/// Spreads `factor` times each value over an equal share of the runs.
fn spread<const N: usize>(runs: &mut [f32], factor: f32, values: impl IntoIterator<Item = impl Into<f32>>) {
    let share = runs.len() / N;
    runs.chunks_exact_mut(share).zip(values).for_each(|(runs, value)| runs.fill(factor * value.into()));
}

fn odd(half: u8) -> u8 {
    2 * half + 1
}

impl Codes {
    pub fn unpack(&mut self, dtype: DType, row: &[u8]) {
        let len = row.len() / dtype.block_bytes() * dtype.block_len();
        self.codes.resize(len, 0);
        self.scales.resize(len / RUN, 0.0);
        self.offsets.resize(len / RUN, 0.0);
        let runs = dtype.block_len() / RUN;
        let parts = self.scales.chunks_exact_mut(runs).zip(self.offsets.chunks_exact_mut(runs));
        let blocks = row.chunks_exact(dtype.block_bytes()).zip(self.codes.chunks_exact_mut(dtype.block_len()));
        for ((bytes, codes), (scales, offsets)) in blocks.zip(parts) {
            offsets.fill(0.0);
            codes.fill(lowest_code(dtype));
            unpack_codes(dtype, bytes, codes);
            unpack_scales(dtype, bytes, scales, offsets);
        }
    }
}

/// What a field of zeros stands for.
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

fn unpack_codes(dtype: DType, b: &[u8], codes: &mut [i8]) {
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

fn unpack_scales(dtype: DType, b: &[u8], scales: &mut [f32], offsets: &mut [f32]) {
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
            for (runs, factor, first, shift) in
                [(scales, half(b), &b[4..8], 0), (offsets, -half(&b[2..]), &b[8..12], 4)]
            {
                let rest = first.iter().zip(&b[12..16]).map(|(top, low)| ((top >> 2) & 0x30) | ((low >> shift) & 15));
                spread::<8>(runs, factor, first.iter().map(|byte| byte & 63).chain(rest));
            }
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
