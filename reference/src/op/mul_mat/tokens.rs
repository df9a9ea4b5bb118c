//! The activations of a product, decoded, with the facts measured on them.

use conform_ops::{Input, vectorized};
use half::f16;

use crate::{
    decode::GROUP,
    dense::{Gauge, LANES, Lanes, Matrix, Real, lanes, larger, scale_for, side_by_side, square},
    precision::{
        F16_MIN_NORMAL,
        mul_mat::{Token, q8_variance},
    },
};

/// The shortest block in which kernels quantize activations.
const Q8_BLOCK: usize = 32;

/// The nearest integer, for magnitudes under 2^51.
#[inline(always)]
fn nearest(value: f64) -> f64 {
    const SHIFT: f64 = (3u64 << 51) as f64;
    value + SHIFT - SHIFT
}

/// Tokens side by side, less the columns that are zero in all of them if those are most.
pub(super) struct Factor<T = f64> {
    columns: Option<Vec<usize>>,
    values: Vec<Lanes<T>>,
}

impl Factor {
    pub fn new(values: Vec<Lanes>) -> Factor {
        let is_used = |column: &usize| values[*column].iter().fold(false, |is_used, value| is_used | (*value != 0.0));
        // Gathering a weight takes as long as multiplying it twice.
        let most = values.len() / 3;
        let columns: Vec<usize> = (0..values.len()).filter(is_used).take(most + 1).collect();
        if columns.len() > most {
            return Factor { columns: None, values };
        }
        Factor { values: columns.iter().map(|&column| values[column]).collect(), columns: Some(columns) }
    }
}

/// The dot products of each factor's tokens with the first rows of a matrix: `[factor][row][token]`.
pub(super) fn multiply<'a, T: Real + 'a>(
    matrix: &Matrix<T>,
    rows: usize,
    factors: impl Iterator<Item = &'a Factor<T>>,
) -> Vec<Vec<Lanes<T>>> {
    let mut all: Vec<_> = factors.map(|factor| (factor, crate::dense::sums(rows))).collect();
    let len = all.iter().map(|(factor, _)| factor.values.len()).max().unwrap_or(0);
    // A few columns of the rows stay in the cache for all the tokens.
    let step = 2 * Matrix::<T>::DEPTH;
    for first in (0..len).step_by(step) {
        for (Factor { columns, values }, sums) in &mut all {
            match columns {
                None => matrix.add_products(first, &values[first..len.min(first + step)], sums),
                Some(columns) if first == 0 && !columns.is_empty() => {
                    matrix.gather(rows, columns).add_products(0, values, sums);
                }
                Some(_) => {}
            }
        }
    }
    all.into_iter().map(|(_, sums)| sums).collect()
}

/// Up to [`LANES`] tokens.
pub(super) struct Tokens {
    pub facts: Lanes<Token>,
    pub values: Factor,
    /// Each divided by its token's scale.
    pub squares: Factor<f32>,
    pub scales: Lanes,
    /// These three have a column for each group; `Moments` says what they are for.
    pub group_energy: Factor,
    pub q8_variance: Factor,
    pub q8_error: Factor,
}

#[inline(always)]
fn largest(values: &[Lanes]) -> Lanes {
    let mut top = [0.0; LANES];
    for column in values {
        top = lanes(|lane| larger(top[lane], column[lane].abs()));
    }
    top
}

/// 1 for yes, to count in floats.
#[inline(always)]
fn one_if(is_so: bool) -> f64 {
    if is_so { 1.0 } else { 0.0 }
}

#[inline(always)]
fn measure(values: &[Lanes]) -> Lanes<Token> {
    let mut gauge = Gauge::new();
    for column in values {
        gauge.add(column);
    }
    let top = lanes(|lane| gauge.lane(lane).largest);
    let per_step = lanes(|lane| 127.0 / top[lane]);
    let [mut terms, mut off_q8, mut off_fp4, mut q8_subnormal, mut block_sum] = [[0.0; LANES]; 5];
    for block in values.chunks(Q8_BLOCK) {
        let (local, mut sum) = (largest(block), [0.0; LANES]);
        let threshold = lanes(|lane| if local[lane] < 127.0 * F16_MIN_NORMAL { f64::INFINITY } else { F16_MIN_NORMAL });
        // The kernels of q2_K keep a sum for each half of a block.
        let mut first_half = [0.0; LANES];
        for (index, column) in block.iter().enumerate() {
            if index == Q8_BLOCK / 2 {
                first_half = sum;
            }
            for lane in 0..LANES {
                let size = column[lane].abs();
                let (is_term, code) = (size != 0.0, size * per_step[lane]);
                let is_kept = ((code - nearest(code)).abs() < 1e-9) & (local[lane] == top[lane]);
                terms[lane] += one_if(is_term);
                off_q8[lane] += one_if(is_term & !is_kept);
                off_fp4[lane] += one_if(is_term & (size != top[lane]));
                q8_subnormal[lane] += if size < threshold[lane] { size } else { 0.0 };
                sum[lane] += column[lane];
            }
        }
        let halves = lanes(|lane| larger(first_half[lane].abs(), (sum[lane] - first_half[lane]).abs()));
        block_sum = lanes(|lane| larger(block_sum[lane], larger(sum[lane].abs(), halves[lane])));
    }
    lanes(|lane| {
        let values = gauge.lane(lane);
        Token {
            values,
            terms: terms[lane],
            fits_q8: off_q8[lane] == 0.0,
            q8_step_error: (step_gain(top[lane]) - 1.0).abs().min(1.0),
            q8_subnormal: q8_subnormal[lane],
            fits_fp4: off_fp4[lane] == 0.0 && top[lane] == 3.0 * values.grain,
            largest_block_sum: block_sum[lane],
        }
    })
}

/// The factor by which rounding to f16 changes the 8-bit step of values up to `largest`.
pub(super) fn step_gain(largest: f64) -> f64 {
    let step = largest / 127.0;
    if largest > 0.0 { f16::from_f64(step).to_f64() / step } else { 1.0 }
}

/// For each group: its energy, the variance of its 8-bit values, and the sum of their errors.
#[inline(always)]
fn by_group(values: &[Lanes], facts: &Lanes<Token>) -> [Vec<Lanes>; 3] {
    let [mut energies, mut variances, mut errors] = [(); 3].map(|()| Vec::with_capacity(values.len() / GROUP));
    let (most, is_rounded) =
        (lanes(|lane| q8_variance(&facts[lane], f64::INFINITY)), lanes(|lane| one_if(!facts[lane].fits_q8)));
    for block in values.chunks(Q8_BLOCK) {
        let top = largest(block);
        let step = lanes(|lane| top[lane] / 127.0);
        let per_step = lanes(|lane| if top[lane] > 0.0 { 1.0 / step[lane] } else { 0.0 });
        for group in block.chunks(GROUP) {
            let [mut squares, mut sum, mut error] = [[0.0; LANES]; 3];
            for column in group {
                for (lane, x) in column.iter().enumerate() {
                    squares[lane] += x * x;
                    sum[lane] += x;
                    error[lane] += nearest(x * per_step[lane]) * step[lane] - x;
                }
            }
            let local = largest(group);
            energies.push(lanes(|lane| larger(squares[lane], sum[lane] * sum[lane])));
            variances.push(lanes(|lane| most[lane].min(local[lane] * local[lane])));
            errors.push(lanes(|lane| error[lane] * is_rounded[lane]));
        }
    }
    [energies, variances, errors]
}

impl Tokens {
    /// Each of `rows` is a round and a row of the input.
    pub fn decode(input: &Input, rows: &[(usize, usize)]) -> Tokens {
        let values = side_by_side(input, rows);
        vectorized(
            #[inline(always)]
            |_| {
                let facts = measure(&values);
                let [group_energy, q8_variance, q8_error] = by_group(&values, &facts).map(Factor::new);
                let (values, scales) = (Factor::new(values), lanes(|lane| scale_for(facts[lane].values.largest)));
                let (inverse, mut squares) =
                    (lanes(|lane| 1.0 / scales[lane]), Vec::with_capacity(values.values.len()));
                for column in &values.values {
                    squares.push(lanes(|lane| square(column[lane] * column[lane] * inverse[lane])));
                }
                let squares = Factor { columns: values.columns.clone(), values: squares };
                Tokens { facts, values, squares, scales, group_energy, q8_variance, q8_error }
            },
        )
    }
}
