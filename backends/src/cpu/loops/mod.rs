//! The inner loops: safe code, written once over [`Simd`] and compiled for each level.
//!
//! Ops reach them through `dyn Kernels`, a row or a tile at a time, so the ops themselves are compiled only once.

mod floats;
mod gemm;
mod int8;
mod scans;
#[cfg(test)]
mod tests;

pub(super) use gemm::Strided;
pub(super) use scans::{DeltaToken, MambaToken};

use super::{
    format::{Codes, q8},
    simd::{LANES, Lanes, Simd},
};

/// Declares [`Kernels`] and implements it for every level, each method by the function of its name in a module.
macro_rules! kernels {
    ($($(#[$doc:meta])* fn $module:ident::$name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*) => {
        /// The loops of one level that this processor has.
        pub(super) trait Kernels: Sync {
            $($(#[$doc])* fn $name(&self, $($argument: $type),*) $(-> $result)?;)*
        }

        impl<S: Simd> Kernels for S {
            $(fn $name(&self, $($argument: $type),*) $(-> $result)? {
                self.enter(#[inline(always)] || $module::$name(*self, $($argument),*))
            })*
        }
    };
}

kernels! {
    fn floats::dot_floats(a: &[f32], b: &[f32]) -> f32;
    /// Minus infinity if there are no values.
    fn floats::largest(values: &[f32]) -> f32;
    /// `out = values * factor`.
    fn floats::scale_into(values: &[f32], factor: f32, out: &mut [f32]);
    /// `values *= factor`.
    fn floats::scale(values: &mut [f32], factor: f32);
    /// `values *= factors`.
    fn floats::multiply(values: &mut [f32], factors: &[f32]);
    /// `sums += values * factor`.
    fn floats::add_scaled(sums: &mut [f32], values: &[f32], factor: f32);
    /// `values = exp(values - shift)`. Returns their sum.
    fn floats::exp(values: &mut [f32], shift: f32) -> f32;
    /// `values *= sigmoid(values * (linear + cubic * values²))`: SiLU and two of the GELUs.
    fn floats::swish(values: &mut [f32], linear: f32, cubic: f32);

    /// `c += a * b`, where the rows of `b` and `c` are `width` vectors long.
    fn gemm::gemm(a: Strided, b: &[Lanes], c: &mut [Lanes], width: usize);

    /// Turns codes into weights.
    fn int8::expand(row: &Codes, out: &mut [f32]);
    /// Rounds whole blocks of activations to 8 bits.
    fn int8::quantize(values: &[f32], out: &mut [q8::Block]);
    /// The dot product of an unpacked row and a token.
    fn int8::dot_codes(row: &Codes, token: &[q8::Span]) -> f32;
    /// The same, straight from a row of q8_0.
    fn int8::dot_q8_0(row: &[u8], token: &[q8::Span]) -> f32;
    /// The same, straight from a row of q4_K.
    fn int8::dot_q4_k(row: &[u8], token: &[q8::Span]) -> f32;
    /// The dot products of unpacked rows with a panel of tokens, as `width` vectors for each row.
    fn int8::tiles(rows: &[Codes], panel: &[q8::Run], out: &mut [Lanes], width: usize);

    /// Advances a DeltaNet head's state by one token and reads its output.
    fn scans::delta_rule(token: &DeltaToken, state: &mut [f32], out: &mut [f32]);
    /// The same for a Mamba head.
    fn scans::selective_step(token: &MambaToken, state: &mut [f32], out: &mut [f32]);
}

/// The vector that starts at `at`, with `fill` in the lanes past the end of the row.
#[inline(always)]
fn read_or<S: Simd>(s: S, row: &[f32], at: usize, fill: f32) -> S::Floats {
    match row[at..].first_chunk() {
        Some(whole) => s.load(whole),
        None => s.load(&pad(&row[at..], fill)),
    }
}

#[inline(always)]
fn read<S: Simd>(s: S, row: &[f32], at: usize) -> S::Floats {
    read_or(s, row, at, 0.0)
}

/// Stores the lanes that the row has room for.
#[inline(always)]
fn write<S: Simd>(s: S, row: &mut [f32], at: usize, vector: S::Floats) {
    match row[at..].first_chunk_mut() {
        Some(whole) => *whole = s.lanes(vector),
        None => trim(s.lanes(vector), &mut row[at..]),
    }
}

#[cold]
fn pad(tail: &[f32], fill: f32) -> Lanes {
    let mut lanes = [fill; LANES];
    lanes[..tail.len()].copy_from_slice(tail);
    lanes
}

#[cold]
fn trim(lanes: Lanes, tail: &mut [f32]) {
    tail.copy_from_slice(&lanes[..tail.len()]);
}

/// Where each vector of a row starts.
#[inline(always)]
fn starts(len: usize) -> impl Iterator<Item = usize> {
    (0..len.div_ceil(LANES)).map(|vector| vector * LANES)
}
