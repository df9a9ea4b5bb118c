//! Decoded operands of a product, the facts measured on them, and the sums over their terms.

use std::ops::Range;

use conform_ops::Input;
use half::f16;
use ndarray::{Array2, ArrayView2};

use crate::{
    decode::{self, GROUP},
    precision::{
        F16_MIN_NORMAL, fits_bf16,
        mul_mat::{Moments, Operand, Token, q8_variance},
    },
};

/// The shortest block in which kernels quantize activations.
const Q8_BLOCK: usize = 32;

/// Measures values, and offsets that a kernel may form from them.
fn measure(values: &[f64], offsets: &[f64]) -> Operand {
    let mut facts = Operand::default();
    // The exponent of the lowest set bit of any value, and the fraction bits that any value uses.
    let (mut lowest, mut used) = (1023, 0);
    let mut refine_grain = |bits: u64| {
        lowest = lowest.min((bits >> 52) as i32 - 1075 + (bits | (1 << 52)).trailing_zeros() as i32);
    };
    for magnitude in values.iter().filter(|value| **value != 0.0).map(|value| value.abs()) {
        facts.largest = facts.largest.max(magnitude);
        facts.energy += magnitude * magnitude;
        facts.subnormal += if magnitude < F16_MIN_NORMAL { magnitude } else { 0.0 };
        used |= magnitude.to_bits();
        refine_grain(magnitude.to_bits());
    }
    offsets.iter().filter(|offset| **offset != 0.0).for_each(|offset| refine_grain(offset.abs().to_bits()));
    Operand { grain: 2f64.powi(lowest), fits_bf16: fits_bf16(f64::from_bits(used)), ..facts }
}

fn largest(values: &[f64]) -> f64 {
    values.iter().fold(0.0, |largest, value| value.abs().max(largest))
}

/// The nearest integer, for magnitudes under 2^51.
fn nearest(value: f64) -> f64 {
    const SHIFT: f64 = (3u64 << 51) as f64;
    value + SHIFT - SHIFT
}

fn measure_token(values: &[f64]) -> Token {
    let mut token = Token { values: measure(values, &[]), fits_q8: true, ..Token::default() };
    let (top, step) = (token.values.largest, token.values.largest / 127.0);
    token.fits_fp4 = top == 3.0 * token.values.grain;
    for block in values.chunks(Q8_BLOCK).filter(|block| block.iter().any(|value| *value != 0.0)) {
        let local = largest(block);
        token.terms += block.iter().filter(|value| **value != 0.0).count() as f64;
        token.fits_q8 =
            token.fits_q8 && local == top && block.iter().all(|x| (x / step - nearest(x / step)).abs() < 1e-9);
        token.fits_fp4 = token.fits_fp4 && block.iter().all(|value| *value == 0.0 || value.abs() == top);
        let threshold = if local / 127.0 < F16_MIN_NORMAL { f64::INFINITY } else { F16_MIN_NORMAL };
        token.q8_subnormal += block.iter().map(|value| value.abs()).filter(|size| *size < threshold).sum::<f64>();
        token.largest_block_sum = token.largest_block_sum.max(block.iter().sum::<f64>().abs());
    }
    if top > 0.0 {
        token.q8_step_error = (f16::from_f64(step).to_f64() / step - 1.0).abs().min(1.0);
    }
    token
}

/// A matrix with one row for each token, less the columns that are zero in all of them.
struct Factor {
    /// `None` if no column was left out.
    columns: Option<Vec<usize>>,
    values: Array2<f64>,
}

impl Factor {
    fn new(values: Array2<f64>) -> Factor {
        let mut used = vec![false; values.ncols()];
        for row in values.rows() {
            used.iter_mut().zip(row).for_each(|(used, value)| *used |= *value != 0.0);
        }
        let columns: Vec<usize> = (0..used.len()).filter(|&column| used[column]).collect();
        if 2 * columns.len() > used.len() {
            return Factor { columns: None, values };
        }
        Factor { values: gather(values.view(), &columns), columns: Some(columns) }
    }

    fn squared(&self) -> Factor {
        Factor { columns: self.columns.clone(), values: self.values.mapv(|value| value * value) }
    }

    /// The dot product of each token with each row: `[token, row]`.
    fn times(&self, rows: &Array2<f64>) -> Array2<f64> {
        match &self.columns {
            None => self.values.dot(&rows.t()),
            Some(columns) => self.values.dot(&gather(rows.view(), columns).t()),
        }
    }
}

fn gather(matrix: ArrayView2<f64>, columns: &[usize]) -> Array2<f64> {
    Array2::from_shape_fn((matrix.nrows(), columns.len()), |(row, column)| matrix[[row, columns[column]]])
}

/// The tokens of one matrix of activations.
pub(super) struct Tokens {
    pub facts: Vec<Token>,
    values: Factor,
    squares: Factor,
    /// These three have a column for each group; [`Moments`] says what they are for.
    group_energy: Factor,
    q8_variance: Factor,
    q8_error: Factor,
}

impl Tokens {
    pub fn decode(input: &Input, round: usize, rows: &[usize]) -> Tokens {
        let len = input.layout.shape[0];
        let mut values = Array2::zeros((rows.len(), len));
        let [mut energy, mut variance, mut error] = [(); 3].map(|()| Array2::zeros((rows.len(), len.div_ceil(GROUP))));
        let mut facts = Vec::with_capacity(rows.len());
        for (index, (&row, values)) in
            rows.iter().zip(values.as_slice_mut().expect("contiguous").chunks_mut(len)).enumerate()
        {
            decode::row(input, round, row, values, &mut []);
            let token = measure_token(values);
            for (block_index, block) in values.chunks(Q8_BLOCK).enumerate() {
                if block.iter().all(|value| *value == 0.0) {
                    continue;
                }
                let step = largest(block) / 127.0;
                for (part, group) in block.chunks(GROUP).enumerate() {
                    let at = [index, block_index * (Q8_BLOCK / GROUP) + part];
                    energy[at] = group.iter().map(|x| x * x).sum::<f64>().max(group.iter().sum::<f64>().powi(2));
                    variance[at] = q8_variance(&token, largest(group));
                    if !token.fits_q8 {
                        error[at] = group.iter().map(|x| nearest(x / step) * step - x).sum();
                    }
                }
            }
            facts.push(token);
        }
        let [values, group_energy, q8_variance, q8_error] = [values, energy, variance, error].map(Factor::new);
        Tokens { facts, squares: values.squared(), values, group_energy, q8_variance, q8_error }
    }
}

/// Some consecutive rows of weights.
pub(super) struct Panel {
    facts: Vec<Operand>,
    values: Array2<f64>,
    squares: Array2<f64>,
    /// These three have a column for each group.
    offsets: Array2<f64>,
    offset_squares: Array2<f64>,
    group_energy: Array2<f64>,
}

impl Panel {
    pub fn decode(input: &Input, rows: Range<usize>) -> Panel {
        let len = input.layout.shape[0];
        let groups = len.div_ceil(GROUP);
        let (mut values, mut offsets) = (Array2::zeros((rows.len(), len)), Array2::zeros((rows.len(), groups)));
        let mut energy = Vec::with_capacity(offsets.len());
        let value_rows = values.as_slice_mut().expect("contiguous").chunks_mut(len);
        let offset_rows = offsets.as_slice_mut().expect("contiguous").chunks_mut(groups);
        let facts = (rows.zip(value_rows).zip(offset_rows))
            .map(|((row, values), offsets)| {
                decode::row(input, 0, row, values, offsets);
                let of_group = |(group, o): (&[f64], &f64)| group.iter().map(|w| w * w + o * o).sum::<f64>();
                energy.extend(values.chunks(GROUP).zip(&*offsets).map(of_group));
                measure(values, offsets)
            })
            .collect();
        Panel {
            facts,
            squares: values.mapv(|value| value * value),
            offset_squares: offsets.mapv(|offset| offset * offset),
            group_energy: Array2::from_shape_vec(offsets.dim(), energy).expect("one sum for each group"),
            values,
            offsets,
        }
    }

    /// Each output value with its moments: `[token, row]`.
    pub fn times(&self, tokens: &Tokens) -> Array2<(f64, Moments)> {
        let values = tokens.values.times(&self.values);
        let energy = tokens.squares.times(&self.squares);
        let offset_energy = tokens.group_energy.times(&self.offset_squares);
        let q8_variance = tokens.q8_variance.times(&self.group_energy);
        let q8_offset_error = tokens.q8_error.times(&self.offsets);
        Array2::from_shape_fn(values.dim(), |at| {
            let moments = Moments {
                energy: energy[at],
                offset_energy: offset_energy[at],
                q8_variance: q8_variance[at],
                q8_offset_error: q8_offset_error[at],
            };
            (values[at], moments)
        })
    }

    pub fn into_facts(self) -> Vec<Operand> {
        self.facts
    }
}
