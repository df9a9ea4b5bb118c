//! Decoders from each type's bytes to f64. No type has more bits than an f64, so nothing is rounded.
//!
//! Each format is a function from an element's index to its value, the way a specification would state it.

mod iq;
mod k_quants;
mod simple;

use conform_ops::{DType, Input, Problem, vectorized};
use ndarray::Array4;

use crate::precision::{Bounded, exact, storage};

/// Consecutive weights that share every scale and offset, in all types.
pub(crate) const GROUP: usize = 16;

/// The values that whole blocks of a type stand for.
///
/// # Panics
/// If the type is foreign.
pub fn decode(dtype: DType, bytes: &[u8]) -> Vec<f64> {
    let mut values = vec![0.0; bytes.len() / dtype.block_bytes() * dtype.block_len()];
    decode_into(dtype, bytes, &mut values, &mut []);
    values
}

/// One row of an input in a round, with offsets as in [`decode_into`].
pub(crate) fn row(input: &Input, round: usize, index: usize, values: &mut [f64], offsets: &mut [f64]) {
    let (dtype, bytes) = input.decodable_row(round, index);
    decode_into(dtype, bytes, values, offsets);
    if input.layout.dtype.is_foreign() {
        // Its offsets are not known, and none is larger than its group's largest value.
        let largest = |group: &[f64]| group.iter().fold(0.0, |largest, value| value.abs().max(largest));
        offsets.iter_mut().zip(values.chunks(GROUP)).for_each(|(offset, group)| *offset = largest(group));
    }
}

/// Whole blocks of such a row, from the element `first` on.
pub(crate) fn part(input: &Input, round: usize, index: usize, first: usize, values: &mut [f64]) {
    let (dtype, bytes) = input.decodable_row(round, index);
    decode_into(dtype, &bytes[dtype.row_bytes(first)..], values, &mut []);
}

/// The values of an input in a round, without the gaps of its view.
pub(crate) fn flat(input: &Input, round: usize) -> Vec<f64> {
    let mut values = vec![0.0; input.layout.elements()];
    for (index, values) in values.chunks_mut(input.layout.shape[0]).enumerate() {
        row(input, round, index, values, &mut []);
    }
    values
}

/// The same as values that a kernel reads from memory.
pub(crate) fn exactly(input: &Input, round: usize) -> Vec<Bounded> {
    let (mut all, mut values) = (Vec::with_capacity(input.layout.elements()), vec![0.0; input.layout.shape[0]]);
    for index in 0..input.layout.rows() {
        row(input, round, index, &mut values, &mut []);
        all.extend(values.iter().copied().map(exact));
    }
    all
}

/// Whole blocks as a kernel may decode them.
pub(crate) fn bounded(dtype: DType, bytes: &[u8]) -> Vec<Bounded> {
    /// So many values are decoded at a time, which stay in the cache. Every block's length divides it.
    const PIECE: usize = 1024;
    let count = |bytes: &[u8]| bytes.len() / dtype.block_bytes() * dtype.block_len();
    let (mut all, mut values, mut offsets) = (Vec::with_capacity(count(bytes)), [0.0; PIECE], [0.0; PIECE / GROUP]);
    for piece in bytes.chunks(dtype.row_bytes(PIECE)) {
        let values = &mut values[..count(piece)];
        decode_into(dtype, piece, values, &mut offsets);
        let decoded = |(at, &value): (usize, &f64)| storage::decoded(dtype, value, offsets[at / GROUP]);
        match dtype.is_quantized() {
            true => all.extend(values.iter().enumerate().map(decoded)),
            false => all.extend(values.iter().copied().map(exact)),
        }
    }
    all
}

/// The values of an input that a problem may lack.
pub(crate) fn named(problem: &Problem, name: &str, round: usize) -> Option<Vec<f64>> {
    problem.input(name).map(|input| flat(input, round))
}

/// The same as an array, whose last index is ggml's first dimension.
pub(crate) fn array(input: &Input, round: usize) -> Array4<f64> {
    let [len, rows, matrices, outer] = input.layout.shape;
    Array4::from_shape_vec((outer, matrices, rows, len), flat(input, round)).expect("one value for each element")
}

/// Decodes whole blocks. If `offsets` is not empty it gets, for each [`GROUP`], the constant that a kernel may
/// split off the weights and multiply with the sum of the activations instead; floats leave it as it is.
fn decode_into(dtype: DType, bytes: &[u8], values: &mut [f64], offsets: &mut [f64]) {
    macro_rules! formats {
        ($($dtype:ident => $format:path,)*) => {
            match dtype {
                DType::F32 => scalars(bytes, values, |at| f32::from_le_bytes(at).into()),
                DType::F16 => scalars(bytes, values, |at| f16(u16::from_le_bytes(at))),
                DType::BF16 => scalars(bytes, values, |at| f32::from_bits(u32::from(u16::from_le_bytes(at)) << 16).into()),
                DType::I32 => scalars(bytes, values, |at| i32::from_le_bytes(at).into()),
                DType::I64 => scalars(bytes, values, |at| i64::from_le_bytes(at) as f64),
                // Each format is compiled with the sizes of its block known.
                $(DType::$dtype => vectorized(#[inline(always)] |_| blocks(DType::$dtype, $format, bytes, values, offsets)),)*
                other => panic!("only its library can decode {other}"),
            }
        };
    }
    formats! {
        Q4_0 => simple::q4_0,
        Q4_1 => simple::q4_1,
        Q5_0 => simple::q5_0,
        Q5_1 => simple::q5_1,
        Q8_0 => simple::q8_0,
        Q1_0 => simple::q1_0,
        Q2_0 => simple::q2_0,
        TQ1_0 => simple::tq1_0,
        TQ2_0 => simple::tq2_0,
        MXFP4 => simple::mxfp4,
        NVFP4 => simple::nvfp4,
        Q2_K => k_quants::q2_k,
        Q3_K => k_quants::q3_k,
        Q4_K => k_quants::q4_k,
        Q5_K => k_quants::q5_k,
        Q6_K => k_quants::q6_k,
        IQ1_S => iq::iq1_s,
        IQ1_M => iq::iq1_m,
        IQ2_XXS => iq::iq2_xxs,
        IQ2_XS => iq::iq2_xs,
        IQ2_S => iq::iq2_s,
        IQ3_XXS => iq::iq3_xxs,
        IQ3_S => iq::iq3_s,
        IQ4_NL => iq::iq4_nl,
        IQ4_XS => iq::iq4_xs,
    }
}

fn scalars<const BYTES: usize>(bytes: &[u8], values: &mut [f64], read: impl Fn([u8; BYTES]) -> f64) {
    vectorized(
        #[inline(always)]
        |_| {
            for (value, bytes) in values.iter_mut().zip(bytes.as_chunks().0) {
                *value = read(*bytes);
            }
        },
    );
}

#[inline(always)]
fn blocks(
    dtype: DType,
    format: fn(Block, usize, &mut Group) -> f64,
    bytes: &[u8],
    values: &mut [f64],
    offsets: &mut [f64],
) {
    let groups = dtype.block_len() / GROUP;
    let blocks = bytes.chunks_exact(dtype.block_bytes()).zip(values.as_chunks_mut().0.chunks_exact_mut(groups));
    for (index, (block, values)) in blocks.enumerate() {
        for (group, values) in values.iter_mut().enumerate() {
            let start = group % groups * GROUP;
            let offset = format(Block(block), start, &mut Group { start, values });
            if let Some(slot) = offsets.get_mut(index * groups + group) {
                *slot = offset;
            }
        }
    }
}

/// The value of an f16.
#[inline(always)]
fn f16(bits: u16) -> f64 {
    let (sign, size) = (u32::from(bits & 0x8000) << 16, u32::from(bits & 0x7FFF));
    let subnormal = (size as i32 as f32 / (1 << 24) as f32).to_bits();
    let normal = (size << 13) + if size >= 0x7C00 { (255 - 31) << 23 } else { (127 - 15) << 23 };
    f32::from_bits(sign | if size < 0x400 { subnormal } else { normal }).into()
}

/// Where a format writes one group. A format gets the block and the group's first index, and returns its offset.
struct Group<'a> {
    start: usize,
    values: &'a mut [f64; GROUP],
}

impl Group<'_> {
    /// `value` gets each element's index within the block.
    #[inline(always)]
    fn fill(&mut self, value: impl Fn(usize) -> f64) {
        // Gathered first, so that no store can change the block.
        let mut values = [0.0; GROUP];
        for (index, slot) in values.iter_mut().enumerate() {
            *slot = value(self.start + index);
        }
        *self.values = values;
    }
}

/// The bytes of one block. Fields are little-endian.
#[derive(Clone, Copy)]
struct Block<'a>(&'a [u8]);

impl Block<'_> {
    /// `width` bits that start `bit` bits after the start of byte `at` and do not cross into another byte.
    #[inline(always)]
    fn bits(self, at: usize, bit: usize, width: usize) -> usize {
        (usize::from(self.0[at + bit / 8]) >> (bit % 8)) & ((1 << width) - 1)
    }

    /// Code `i` of a field in which runs of `run` bytes hold `run` codes in their lowest `width` bits, the next
    /// `run` codes in the bits above, and so on until the bytes are full and the next run begins.
    #[inline(always)]
    fn striped(self, at: usize, run: usize, width: usize, i: usize) -> usize {
        let per_run = run * 8 / width;
        self.bits(at + i / per_run * run + i % run, i % per_run / run * width, width)
    }

    #[inline(always)]
    fn u8(self, at: usize) -> usize {
        self.0[at].into()
    }

    #[inline(always)]
    fn i8(self, at: usize) -> f64 {
        (self.0[at] as i8).into()
    }

    #[inline(always)]
    fn u16(self, at: usize) -> u16 {
        u16::from_le_bytes([self.0[at], self.0[at + 1]])
    }

    #[inline(always)]
    fn u32(self, at: usize) -> u32 {
        u32::from(self.u16(at)) | (u32::from(self.u16(at + 2)) << 16)
    }

    #[inline(always)]
    fn f16(self, at: usize) -> f64 {
        f16(self.u16(at))
    }
}

/// A code as a number, less the code that stands for zero.
#[inline(always)]
fn centred(code: usize, zero: i32) -> f64 {
    (code as i32 - zero).into()
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_f16_has_its_value() {
        for bits in 0..=u16::MAX {
            let (got, want) = (super::f16(bits), half::f16::from_bits(bits).to_f64());
            assert!(got.to_bits() == want.to_bits() || (got.is_nan() && want.is_nan()), "{bits:x}");
        }
    }
}
