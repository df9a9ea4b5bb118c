//! A panel of keys or values, decoded.

use std::ops::Range;

use conform_ops::{Input, vectorized};

use crate::{
    decode::{self, GROUP},
    dense::{LANES, Matrix, joined, lanes, larger, scale_for, square},
};

pub(super) const PANEL_KEYS: usize = 64;

/// Facts about one key or value.
#[derive(Clone, Copy, Default)]
pub(super) struct Row {
    pub largest: f64,
    /// The sum of its squares, and of those of its offsets.
    pub energy: f64,
    pub offset_energy: f64,
    /// The fraction bits that any of its values uses.
    pub used: u64,
}

pub(super) struct Panel {
    pub rows: Vec<Row>,
    pub values: Matrix,
    offsets: Matrix,
    /// Each value's square with that of its offset, over `scale`.
    pub squares: Matrix<f32>,
    /// The values over the root of `scale`.
    pub rough: Option<Matrix<f32>>,
    pub scale: f64,
}

impl Panel {
    pub fn with_room(input: &Input, wants_rough: bool) -> Panel {
        let [len, keys, ..] = input.layout.shape;
        let keys = keys.min(PANEL_KEYS);
        Panel {
            rows: Vec::with_capacity(keys),
            values: Matrix::zeros(keys, len),
            offsets: Matrix::zeros(keys, len.div_ceil(GROUP)),
            squares: Matrix::zeros(keys, len),
            rough: wants_rough.then(|| Matrix::zeros(keys, len)),
            scale: 1.0,
        }
    }

    pub fn decode(&mut self, input: &Input, round: usize, rows: Range<usize>) {
        for (index, row) in rows.clone().enumerate() {
            let values = &mut self.values.row_mut(index)[..input.layout.shape[0]];
            decode::row(input, round, row, values, self.offsets.row_mut(index));
        }
        vectorized(
            #[inline(always)]
            |_| self.measure(rows.len()),
        );
    }

    #[inline(always)]
    fn measure(&mut self, count: usize) {
        self.rows.clear();
        let mut top = 0.0;
        for index in 0..count {
            let (mut largest, mut energy, mut used) = ([0.0; LANES], [0.0; LANES], [0; LANES]);
            for values in self.values.row(index).as_chunks::<LANES>().0 {
                largest = lanes(|lane| larger(largest[lane], values[lane].abs()));
                energy = lanes(|lane| energy[lane] + values[lane] * values[lane]);
                used = lanes(|lane| used[lane] | values[lane].to_bits());
            }
            let (largest, energy, used) =
                (joined(largest, larger), joined(energy, |a, b| a + b), joined(used, |a, b| a | b));
            let offsets = &self.offsets.row(index)[..self.values.row(index).len() / GROUP];
            let offset_energy = GROUP as f64 * offsets.iter().map(|offset| offset * offset).sum::<f64>();
            top = larger(larger(top, largest * largest), offset_energy);
            self.rows.push(Row { largest, energy, offset_energy, used });
        }
        self.scale = scale_for(top.sqrt());
        let (inverse, inverse_root) = (1.0 / self.scale, 1.0 / self.scale.sqrt());
        for index in 0..count {
            let groups = self.values.row(index).as_chunks::<GROUP>().0.iter().zip(self.offsets.row(index));
            for (squares, (values, offset)) in
                self.squares.row_mut(index).as_chunks_mut::<GROUP>().0.iter_mut().zip(groups)
            {
                *squares = lanes(|lane| square((values[lane] * values[lane] + offset * offset) * inverse));
            }
            if let Some(rough) = &mut self.rough {
                for (rough, value) in rough.row_mut(index).iter_mut().zip(self.values.row(index)) {
                    *rough = (value * inverse_root) as f32;
                }
            }
        }
    }
}
