//! Some consecutive rows of weights, decoded, and the sums over their terms.

use conform_ops::{Input, vectorized};

use super::tokens::{Factor, Tokens, multiply};
use crate::{
    decode::{self, GROUP},
    dense::{Gauge, LANES, Matrix, joined, lanes, scale_for, square},
    precision::mul_mat::{Moments, Operand},
};

/// Where the outputs of one token for some rows go.
pub(super) type Place<'a> = (&'a mut [f64], &'a mut [Moments]);

pub(super) struct Panel {
    values: Matrix,
    /// Each divided by its row's scale.
    squares: Matrix<f32>,
    /// These three have a column for each group.
    offsets: Matrix,
    offset_squares: Matrix,
    group_energy: Matrix,
    has_offsets: bool,
}

impl Panel {
    pub fn with_room(rows: usize, len: usize) -> Panel {
        let [offsets, offset_squares, group_energy] = [(); 3].map(|()| Matrix::zeros(rows, len.div_ceil(GROUP)));
        let (values, squares) = (Matrix::zeros(rows, len), Matrix::zeros(rows, len));
        Panel { values, squares, offsets, offset_squares, group_energy, has_offsets: false }
    }

    /// Takes as many rows from `first` on as there are `facts` to fill in.
    pub fn decode(&mut self, input: &Input, first: usize, facts: &mut [Operand]) {
        self.has_offsets = false;
        for (index, facts) in facts.iter_mut().enumerate() {
            let values = &mut self.values.row_mut(index)[..input.layout.shape[0]];
            decode::row(input, 0, first + index, values, self.offsets.row_mut(index));
            *facts = vectorized(
                #[inline(always)]
                |_| self.measure(index),
            );
        }
    }

    #[inline(always)]
    fn measure(&mut self, index: usize) -> Operand {
        let (values, offsets, mut gauge) = (self.values.row(index), self.offsets.row(index), Gauge::new());
        let (groups, energies) = (values.as_chunks::<GROUP>().0, self.group_energy.row_mut(index));
        for group in groups {
            gauge.refine(group);
            if gauge.is_fine() {
                break;
            }
        }
        for ((group, offset), energy) in groups.iter().zip(offsets).zip(energies) {
            gauge.add_without_grain(group);
            *energy = joined(lanes(|lane| group[lane] * group[lane]), |a, b| a + b) + GROUP as f64 * offset * offset;
        }
        for offsets in offsets.as_chunks().0 {
            gauge.refine(offsets);
        }
        for (square, offset) in self.offset_squares.row_mut(index).iter_mut().zip(offsets) {
            *square = offset * offset;
            self.has_offsets |= *offset != 0.0;
        }
        let facts = gauge.total();
        let inverse = 1.0 / scale_for(facts.largest);
        for (scaled, value) in self.squares.row_mut(index).iter_mut().zip(values) {
            *scaled = square(value * value * inverse);
        }
        facts
    }

    /// Gives each token's outputs for these rows their values and moments.
    pub fn times(&self, facts: &[Operand], tokens: &[Tokens], places: &mut [Place]) {
        let rows = facts.len();
        let of = |matrix, factor: fn(&Tokens) -> &Factor| multiply(matrix, rows, tokens.iter().map(factor));
        let values = of(&self.values, |tokens| &tokens.values);
        let energy = multiply(&self.squares, rows, tokens.iter().map(|tokens| &tokens.squares));
        let q8_variance = of(&self.group_energy, |tokens| &tokens.q8_variance);
        let from_offsets = self.has_offsets.then(|| {
            [of(&self.offset_squares, |tokens| &tokens.group_energy), of(&self.offsets, |tokens| &tokens.q8_error)]
        });
        let scales: Vec<f64> = facts.iter().map(|row| scale_for(row.largest)).collect();
        for (token, (outputs, moments)) in places.iter_mut().enumerate() {
            let (strip, lane) = (token / LANES, token % LANES);
            let (values, energy, q8_variance) = (&values[strip], &energy[strip], &q8_variance[strip]);
            for (row, (output, moments)) in outputs.iter_mut().zip(&mut **moments).enumerate() {
                let [offset_energy, q8_offset_error] =
                    from_offsets.as_ref().map_or([0.0; 2], |[a, b]| [a[strip][row][lane], b[strip][row][lane]]);
                let energy = f64::from(energy[row][lane]) * scales[row] * tokens[strip].scales[lane];
                *output = values[row][lane];
                *moments = Moments { energy, offset_energy, q8_variance: q8_variance[row][lane], q8_offset_error };
            }
        }
    }
}
