//! The inner loops of products and attention.
//!
//! Tokens lie side by side in the lanes of a vector, and rows of weights, keys or values stay as they were decoded.
//! Nothing is repacked, which matters because most cases use each decoded value only a few times.

mod measure;
mod multiply;
mod vector;

use conform_ops::Input;
pub(crate) use measure::{Gauge, exp, larger, scale_for, square};
pub(crate) use vector::Real;

use crate::decode::{self, GROUP};

pub(crate) const LANES: usize = GROUP;
/// Rows and columns are multiplied this many at a time.
const TILE: usize = 8;

/// One value for each of some tokens.
pub(crate) type Lanes<T = f64> = [T; LANES];

/// The same thing done in every lane.
#[inline(always)]
pub(crate) fn lanes<T: Copy + Default>(mut value: impl FnMut(usize) -> T) -> Lanes<T> {
    let mut all = [T::default(); LANES];
    for (lane, slot) in all.iter_mut().enumerate() {
        *slot = value(lane);
    }
    // The compiler must vectorize these lanes, and not the loop around them, which it could do only with gathers.
    std::hint::black_box(());
    all
}

/// All lanes joined into one, in halves.
#[inline(always)]
pub(crate) fn joined<T: Copy>(all: Lanes<T>, join: impl Fn(T, T) -> T) -> T {
    let mut half = [all[0]; LANES / 2];
    for (lane, slot) in half.iter_mut().enumerate() {
        *slot = join(all[lane], all[lane + LANES / 2]);
    }
    let [a, b, c, d, e, f, g, h] = half;
    join(join(join(a, e), join(c, g)), join(join(b, f), join(d, h)))
}

/// Rows, padded with zeros to whole groups. There is room for a whole number of tiles of them.
pub(crate) struct Matrix<T = f64> {
    values: Vec<T>,
    len: usize,
    stride: usize,
}

impl<T: Real> Matrix<T> {
    pub fn zeros(rows: usize, len: usize) -> Matrix<T> {
        let len = len.next_multiple_of(GROUP);
        // Rows that are a power of two apart would evict one another from the cache.
        let stride = len | GROUP;
        Matrix { values: vec![T::default(); rows.next_multiple_of(TILE) * stride], len, stride }
    }

    #[inline(always)]
    pub fn row(&self, index: usize) -> &[T] {
        &self.values[index * self.stride..][..self.len]
    }

    #[inline(always)]
    pub fn row_mut(&mut self, index: usize) -> &mut [T] {
        &mut self.values[index * self.stride..][..self.len]
    }

    /// Some columns of the first rows.
    pub fn gather(&self, rows: usize, columns: &[usize]) -> Matrix<T> {
        let mut chosen = Matrix::zeros(rows, columns.len());
        for index in 0..rows {
            let row = self.row(index);
            chosen.row_mut(index).iter_mut().zip(columns).for_each(|(value, &column)| *value = row[column]);
        }
        chosen
    }
}

/// Room for the sums of so many rows or columns.
pub(crate) fn sums<T: Real>(count: usize) -> Vec<Lanes<T>> {
    vec![[T::default(); LANES]; count.next_multiple_of(TILE)]
}

/// Up to [`LANES`] rows of an input side by side, padded with zeros to whole groups. Each is a round and a row.
pub(crate) fn side_by_side(input: &Input, rows: &[(usize, usize)]) -> Vec<Lanes> {
    /// Rows are decoded in pieces, so that what is scattered stays in the cache. Every block's length divides this.
    const PIECE: usize = 256;
    let len = input.layout.shape[0];
    let (mut strip, mut piece) = (Vec::with_capacity(len.next_multiple_of(GROUP)), [0.0; PIECE]);
    for first in (0..len).step_by(PIECE) {
        let piece = &mut piece[..PIECE.min(len - first)];
        strip.resize((first + piece.len()).next_multiple_of(GROUP), [0.0; LANES]);
        for (lane, row) in rows.iter().enumerate().take(LANES) {
            if lane == 0 || *row != rows[lane - 1] {
                decode::part(input, row.0, row.1, first, piece);
            }
            strip[first..].iter_mut().zip(&*piece).for_each(|(column, value)| column[lane] = *value);
        }
    }
    strip
}
