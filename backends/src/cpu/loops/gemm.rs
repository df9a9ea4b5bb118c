//! The register-tiled product of f32 matrices, which float weights, attention and the chunked DeltaNet share.

use super::{Lanes, Simd};

/// Rows of a tile.
const ROWS: usize = 4;
/// Vectors across a tile, where the registers have room for more than one.
const WIDE: usize = 4;
/// Rows of `b` that are used up before the next are read, so that they stay in the first cache.
const DEPTH: usize = 64;

/// The left operand. Its values are broadcast one by one, so it may as well be a transpose.
#[derive(Clone, Copy)]
pub struct Strided<'a> {
    pub values: &'a [f32],
    pub row_step: usize,
    pub column_step: usize,
}

impl Strided<'_> {
    pub fn transposed(self) -> Self {
        Strided { row_step: self.column_step, column_step: self.row_step, ..self }
    }

    #[inline(always)]
    fn starting_at(self, row: usize, column: usize) -> Self {
        Strided { values: &self.values[row * self.row_step + column * self.column_step..], ..self }
    }
}

/// Adds to `R` rows by `W` vectors of `c`, from the vector `first` on.
#[inline(always)]
fn tile<S: Simd, const R: usize, const W: usize>(
    s: S,
    a: Strided,
    b: &[Lanes],
    c: &mut [Lanes],
    width: usize,
    first: usize,
) {
    let mut sums = [[s.splat(0.0); W]; R];
    for (step, b) in b.chunks_exact(width).enumerate() {
        let b = &b[first..][..W];
        for (row, sums) in sums.iter_mut().enumerate() {
            let a = s.splat(a.values[row * a.row_step + step * a.column_step]);
            for (sum, b) in sums.iter_mut().zip(b) {
                *sum = s.mul_add(a, s.load(b), *sum);
            }
        }
    }
    for (row, sums) in sums.iter().enumerate() {
        for (sum, c) in sums.iter().zip(&mut c[row * width + first..][..W]) {
            *c = s.lanes(s.add(s.load(c), *sum));
        }
    }
}

/// Adds to `W` vectors of every row of `c`.
#[inline(always)]
fn stripe<S: Simd, const W: usize>(s: S, a: Strided, b: &[Lanes], c: &mut [Lanes], width: usize, first: usize) {
    let rows = c.len() / width;
    let whole = rows - rows % ROWS;
    for row in (0..whole).step_by(ROWS) {
        tile::<S, ROWS, W>(s, a.starting_at(row, 0), b, &mut c[row * width..], width, first);
    }
    for row in whole..rows {
        tile::<S, 1, W>(s, a.starting_at(row, 0), b, &mut c[row * width..], width, first);
    }
}

#[inline(always)]
pub(super) fn gemm<S: Simd>(s: S, a: Strided, b: &[Lanes], c: &mut [Lanes], width: usize) {
    let whole = if S::ROOMY { width - width % WIDE } else { 0 };
    for (index, b) in b.chunks(DEPTH * width).enumerate() {
        let a = a.starting_at(0, index * DEPTH);
        for first in (0..whole).step_by(WIDE) {
            stripe::<S, WIDE>(s, a, b, c, width, first);
        }
        for first in whole..width {
            stripe::<S, 1>(s, a, b, c, width, first);
        }
    }
}
