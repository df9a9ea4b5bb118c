//! Decoders from each type's bytes to f64. No type has more bits than an f64, so nothing is rounded.
//!
//! Each format is a function from an element's index to its value, the way a specification would state it.

mod iq;
mod k_quants;
mod simple;

use conform_ops::{DType, Input, Problem};
use half::{bf16, f16};
use ndarray::Array4;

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

/// The values of an input in a round, without the gaps of its view.
pub(crate) fn flat(input: &Input, round: usize) -> Vec<f64> {
    let mut values = vec![0.0; input.layout.elements()];
    for (index, values) in values.chunks_mut(input.layout.shape[0]).enumerate() {
        row(input, round, index, values, &mut []);
    }
    values
}

/// The same for an input that a problem may lack.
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
    let floats = bytes.chunks_exact(dtype.block_bytes()).zip(values.iter_mut());
    let format: fn(Block, usize, &mut Group) -> f64 = match dtype {
        DType::F32 => return floats.for_each(|(at, value)| *value = f32::from_bits(Block(at).u32(0)).into()),
        DType::F16 => return floats.for_each(|(at, value)| *value = Block(at).f16(0)),
        DType::BF16 => return floats.for_each(|(at, value)| *value = bf16::from_bits(Block(at).u16(0)).to_f64()),
        DType::I32 => return floats.for_each(|(at, value)| *value = (Block(at).u32(0) as i32).into()),
        DType::I64 => return floats.for_each(|(at, value)| *value = Block(at).i64() as f64),
        DType::Q4_0 => simple::q4_0,
        DType::Q4_1 => simple::q4_1,
        DType::Q5_0 => simple::q5_0,
        DType::Q5_1 => simple::q5_1,
        DType::Q8_0 => simple::q8_0,
        DType::Q1_0 => simple::q1_0,
        DType::Q2_0 => simple::q2_0,
        DType::TQ1_0 => simple::tq1_0,
        DType::TQ2_0 => simple::tq2_0,
        DType::MXFP4 => simple::mxfp4,
        DType::NVFP4 => simple::nvfp4,
        DType::Q2_K => k_quants::q2_k,
        DType::Q3_K => k_quants::q3_k,
        DType::Q4_K => k_quants::q4_k,
        DType::Q5_K => k_quants::q5_k,
        DType::Q6_K => k_quants::q6_k,
        DType::IQ1_S => iq::iq1_s,
        DType::IQ1_M => iq::iq1_m,
        DType::IQ2_XXS => iq::iq2_xxs,
        DType::IQ2_XS => iq::iq2_xs,
        DType::IQ2_S => iq::iq2_s,
        DType::IQ3_XXS => iq::iq3_xxs,
        DType::IQ3_S => iq::iq3_s,
        DType::IQ4_NL => iq::iq4_nl,
        DType::IQ4_XS => iq::iq4_xs,
        other => panic!("only its library can decode {other}"),
    };
    let starts = bytes
        .chunks_exact(dtype.block_bytes())
        .flat_map(|block| (0..dtype.block_len()).step_by(GROUP).map(move |start| (Block(block), start)));
    for (index, ((block, start), values)) in starts.zip(values.as_chunks_mut().0).enumerate() {
        let offset = format(block, start, &mut Group { start, values });
        if let Some(slot) = offsets.get_mut(index) {
            *slot = offset;
        }
    }
}

/// Where a format writes one group. A format gets the block and the group's first index, and returns its offset.
struct Group<'a> {
    start: usize,
    values: &'a mut [f64; GROUP],
}

impl Group<'_> {
    /// `value` gets each element's index within the block.
    fn fill(&mut self, value: impl Fn(usize) -> f64) {
        for (index, slot) in self.values.iter_mut().enumerate() {
            *slot = value(self.start + index);
        }
    }
}

/// The bytes of one block. Fields are little-endian.
#[derive(Clone, Copy)]
struct Block<'a>(&'a [u8]);

impl Block<'_> {
    /// `width` bits that start `bit` bits after the start of byte `at` and do not cross into another byte.
    fn bits(self, at: usize, bit: usize, width: usize) -> usize {
        (usize::from(self.0[at + bit / 8]) >> (bit % 8)) & ((1 << width) - 1)
    }

    /// Code `i` of a field in which runs of `run` bytes hold `run` codes in their lowest `width` bits, the next
    /// `run` codes in the bits above, and so on until the bytes are full and the next run begins.
    fn striped(self, at: usize, run: usize, width: usize, i: usize) -> usize {
        let per_run = run * 8 / width;
        self.bits(at + i / per_run * run + i % run, i % per_run / run * width, width)
    }

    fn u8(self, at: usize) -> usize {
        self.0[at].into()
    }

    fn i8(self, at: usize) -> f64 {
        (self.0[at] as i8).into()
    }

    fn u16(self, at: usize) -> u16 {
        u16::from_le_bytes([self.0[at], self.0[at + 1]])
    }

    fn u32(self, at: usize) -> u32 {
        u32::from(self.u16(at)) | (u32::from(self.u16(at + 2)) << 16)
    }

    fn i64(self) -> i64 {
        i64::from(self.u32(0)) | (i64::from(self.u32(4)) << 32)
    }

    fn f16(self, at: usize) -> f64 {
        f16::from_bits(self.u16(at)).to_f64_const()
    }
}

/// A code as a number, less the code that stands for zero.
fn centred(code: usize, zero: i32) -> f64 {
    (code as i32 - zero).into()
}
