//! Input data. Only integer arithmetic and correctly rounded float operations are used, never a maths library,
//! so that an id and a seed give the same bytes on every machine.

pub(crate) mod activations;
pub(crate) mod mask;
mod rng;
pub(crate) mod routing;
mod source;
mod weights;

use half::{bf16, f16};
use rayon::prelude::*;
pub(crate) use rng::Rng;
pub(crate) use source::{GRAPH_ROUNDS, Source};

use crate::{DType, Layout};

/// What the gaps of a view hold: NaN as any float, and as the scale of a block.
pub(crate) const GAP: u8 = 0xFF;

/// Rows are generated in parallel only in runs of at least this many bytes.
const PARALLEL_BYTES: usize = 1 << 16;

/// 2 to the power of `exponent`.
pub(crate) fn pow2(exponent: i64) -> f64 {
    f64::from_bits(((1023 + exponent) as u64) << 52)
}

/// The bytes of a tensor whose rows are written by `fill`, which gets each row's index and a stream of its own.
pub(crate) fn rows(layout: &Layout, rng: Rng, fill: impl Fn(usize, &mut Rng, &mut [u8]) + Sync) -> Vec<u8> {
    let row_bytes = layout.dtype.row_bytes(layout.shape[0]);
    let mut packed = vec![0; row_bytes * layout.rows()];
    let each_row = packed.par_chunks_mut(row_bytes).with_min_len(PARALLEL_BYTES.div_ceil(row_bytes));
    each_row.enumerate().for_each(|(index, row)| fill(index, &mut rng.at(index), row));
    if layout.is_contiguous() {
        return packed;
    }
    let mut parent = vec![GAP; layout.bytes()];
    for (index, row) in packed.chunks(row_bytes).enumerate() {
        parent[layout.row(index)].copy_from_slice(row);
    }
    parent
}

/// As [`rows`] for floats or integers. `fill` gets a row of zeros, whose values are then rounded to the type.
pub(crate) fn floats(layout: &Layout, rng: Rng, fill: impl Fn(usize, &mut Rng, &mut [f64]) + Sync) -> Vec<u8> {
    rows(layout, rng, |index, rng, bytes| {
        let mut values = vec![0.0; layout.shape[0]];
        fill(index, rng, &mut values);
        let pairs = bytes.chunks_exact_mut(layout.dtype.block_bytes()).zip(values);
        match layout.dtype {
            DType::F32 => pairs.for_each(|(bytes, value)| bytes.copy_from_slice(&(value as f32).to_le_bytes())),
            DType::F16 => pairs.for_each(|(bytes, value)| bytes.copy_from_slice(&finite_f16(value).to_le_bytes())),
            DType::BF16 => {
                pairs.for_each(|(bytes, value)| bytes.copy_from_slice(&bf16::from_f32(value as f32).to_le_bytes()));
            }
            DType::I32 => pairs.for_each(|(bytes, value)| bytes.copy_from_slice(&(value as i32).to_le_bytes())),
            DType::I64 => pairs.for_each(|(bytes, value)| bytes.copy_from_slice(&(value as i64).to_le_bytes())),
            other => panic!("{other} comes in blocks"),
        }
    })
}

/// The nearest f16, which is infinite only if the value is. By way of f32, which every processor rounds alike.
fn finite_f16(value: f64) -> f16 {
    f16::from_f32(if value.is_finite() { value.clamp(-65504.0, 65504.0) } else { value } as f32)
}

/// A step near the golden section of `len` and coprime with it, so that any run of steps is spread evenly over
/// the row, and a run as long as a block visits each position within a block.
pub(crate) fn coprime_stride(len: usize) -> usize {
    let gcd = |mut a: usize, mut b: usize| {
        while b != 0 {
            (a, b) = (b, a % b);
        }
        a
    };
    (len * 618 / 1000..).find(|&stride| gcd(stride, len) == 1).expect("len + 1 is coprime with len")
}
