//! Input data. Only integer arithmetic and correctly rounded float operations are used, never a maths library,
//! so that an id and a seed give the same bytes on every machine.

pub(crate) mod activations;
pub(crate) mod mask;
pub(crate) mod profile;
mod rng;
pub(crate) mod routing;
mod source;
mod weights;

use half::{bf16, f16, slice::HalfFloatSliceExt};
use rayon::prelude::*;
pub(crate) use rng::Rng;
pub(crate) use source::{GRAPH_ROUNDS, Source};

use crate::{DType, Layout, vectorized};

/// What the gaps of a view hold: NaN as any float, and as the scale of a block.
pub(crate) const GAP: u8 = 0xFF;

/// Rows are generated in parallel only in runs of at least this many bytes.
const PARALLEL_BYTES: usize = 1 << 20;

/// 2 to the power of `exponent`.
pub(crate) fn pow2(exponent: i64) -> f64 {
    f64::from_bits(((1023 + exponent) as u64) << 52)
}

/// The `picked` rows of a tensor, without gaps. `fill` writes each, and gets its index and a stream of its own.
fn rows(layout: &Layout, picked: &[usize], rng: Rng, fill: impl Fn(usize, &mut Rng, &mut [u8]) + Sync) -> Vec<u8> {
    rows_with(layout, picked, rng, || (), |(), index, rng, row| fill(index, rng, row))
}

/// The same with scratch memory for each thread.
fn rows_with<S>(
    layout: &Layout,
    picked: &[usize],
    rng: Rng,
    scratch: impl Fn() -> S + Sync + Send,
    fill: impl Fn(&mut S, usize, &mut Rng, &mut [u8]) + Sync,
) -> Vec<u8> {
    let row_bytes = layout.dtype.row_bytes(layout.shape[0]);
    let mut bytes = vec![0; row_bytes * picked.len()];
    let places =
        picked.par_iter().zip(bytes.par_chunks_mut(row_bytes)).with_min_len(PARALLEL_BYTES.div_ceil(row_bytes));
    places.for_each_init(scratch, |scratch, (&index, row)| fill(scratch, index, &mut rng.at(index), row));
    bytes
}

/// As [`rows`] for floats or integers. `fill` gets a row of zeros, whose values are then rounded to the type.
fn floats(layout: &Layout, picked: &[usize], rng: Rng, fill: impl Fn(usize, &mut Rng, &mut [f64]) + Sync) -> Vec<u8> {
    let len = layout.shape[0];
    let halves = if layout.dtype == DType::F16 { len } else { 0 };
    let scratch = || (vec![0.0; len], vec![0.0f32; halves], vec![f16::ZERO; halves]);
    rows_with(layout, picked, rng, scratch, |(values, singles, halves), index, rng, bytes| {
        values.fill(0.0);
        fill(index, rng, values);
        match layout.dtype {
            DType::F32 => store(values, bytes.as_chunks_mut().0, |value| (value as f32).to_le_bytes()),
            DType::F16 => {
                store(values, singles, within_f16);
                halves.convert_from_f32_slice(singles);
                store(halves, bytes.as_chunks_mut().0, f16::to_le_bytes);
            }
            DType::BF16 => store(values, bytes.as_chunks_mut().0, |value| bf16::from_f32(value as f32).to_le_bytes()),
            DType::I32 => store(values, bytes.as_chunks_mut().0, |value| (value as i32).to_le_bytes()),
            DType::I64 => store(values, bytes.as_chunks_mut().0, |value| (value as i64).to_le_bytes()),
            other => panic!("{other} comes in blocks"),
        }
    })
}

fn store<A: Copy, B>(values: &[A], places: &mut [B], convert: impl Fn(A) -> B) {
    vectorized(
        #[inline(always)]
        |_| {
            for (place, value) in places.iter_mut().zip(values) {
                *place = convert(*value);
            }
        },
    );
}

#[inline(always)]
fn within_f16(value: f64) -> f32 {
    (if value.is_finite() { value.clamp(-65504.0, 65504.0) } else { value }) as f32
}

/// The nearest f16, which is infinite only if the value is. By way of f32, which every processor rounds alike.
fn finite_f16(value: f64) -> f16 {
    f16::from_f32(within_f16(value))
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
