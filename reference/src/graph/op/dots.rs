//! Many [`Dot`]s at once: some rows of factors, each times the same few columns. Every sum that a limit needs is a product
//! of two matrices. Those of magnitudes are needed to a few digits, and are made in f32.

use conform_ops::vectorized;

use crate::{
    dense::{LANES, Lanes, Matrix, Real, lanes, sums},
    precision::{
        Bounded, Shortcuts,
        dot::{Dot, may_be_flushed},
    },
};

fn is_coarse(shortcuts: Shortcuts) -> bool {
    shortcuts.f16_operands || shortcuts.f16_accumulator
}

#[inline(always)]
fn size_if(is_counted: bool, factor: f64) -> f32 {
    if is_counted { factor.abs() as f32 } else { 0.0 }
}

/// One side of the products, in each form that is multiplied. The last three are empty unless the shortcuts are coarse.
struct Forms<Double, Single> {
    values: Double,
    in_f32: Single,
    sizes: Single,
    squares: Double,
    /// The sizes of the factors that may be flushed.
    small: Single,
    /// Those of the others.
    normal: Single,
}

pub(super) struct Rows {
    forms: Forms<Matrix, Matrix<f32>>,
    count: usize,
    shortcuts: Shortcuts,
}

/// [`LANES`] columns side by side.
pub(super) struct Strip {
    forms: Forms<Vec<Lanes>, Vec<Lanes<f32>>>,
    terms: Lanes,
}

#[inline(always)]
fn matrix<T: Real>(rows: &[Bounded], len: usize, form: impl Fn(f64) -> T) -> Matrix<T> {
    let mut matrix = Matrix::zeros(rows.len() / len, len);
    for (index, row) in rows.chunks(len).enumerate() {
        for (slot, factor) in matrix.row_mut(index).iter_mut().zip(row) {
            *slot = form(factor.value);
        }
    }
    matrix
}

#[inline(always)]
fn columns<T: Real>(values: &[Lanes], form: impl Fn(f64) -> T) -> Vec<Lanes<T>> {
    let mut all = Vec::with_capacity(values.len());
    for factors in values {
        all.push(lanes(|lane| form(factors[lane])));
    }
    all
}

impl Strip {
    /// `terms` says how many of each column's values are factors. The others must be zeros.
    pub fn new(values: Vec<Lanes>, terms: Lanes, shortcuts: Shortcuts) -> Strip {
        let forms = vectorized(
            #[inline(always)]
            |_| {
                let coarse = if is_coarse(shortcuts) { &values[..] } else { &[] };
                Forms {
                    in_f32: columns(&values, |factor| factor as f32),
                    sizes: columns(&values, |factor| size_if(true, factor)),
                    squares: columns(coarse, |factor| factor * factor),
                    small: columns(coarse, |factor| size_if(may_be_flushed(factor), factor)),
                    normal: columns(coarse, |factor| size_if(!may_be_flushed(factor), factor)),
                    values,
                }
            },
        );
        Strip { forms, terms }
    }

    /// Of up to [`LANES`] columns that lie one after another.
    pub fn of(factors: &[Bounded], len: usize, shortcuts: Shortcuts) -> Strip {
        let side_by_side = |at: usize| lanes(|lane| factors.get(lane * len + at).map_or(0.0, |factor| factor.value));
        Strip::new((0..len).map(side_by_side).collect(), [len as f64; LANES], shortcuts)
    }
}

impl Rows {
    pub fn new(factors: &[Bounded], len: usize, shortcuts: Shortcuts) -> Rows {
        let coarse = if is_coarse(shortcuts) { factors } else { &[] };
        let forms = vectorized(
            #[inline(always)]
            |_| Forms {
                values: matrix(factors, len, |factor| factor),
                in_f32: matrix(factors, len, |factor| factor as f32),
                sizes: matrix(factors, len, |factor| size_if(true, factor)),
                squares: matrix(coarse, len, |factor| factor * factor),
                small: matrix(coarse, len, |factor| size_if(may_be_flushed(factor), factor)),
                normal: matrix(coarse, len, |factor| size_if(!may_be_flushed(factor), factor)),
            },
        );
        Rows { forms, count: factors.len() / len, shortcuts }
    }

    fn add<T: Real>(&self, pairs: &[(&Matrix<T>, &[Lanes<T>])]) -> Vec<Lanes<T>> {
        let mut total = sums(self.count);
        for (rows, columns) in pairs.iter().filter(|(_, columns)| !columns.is_empty()) {
            rows.add_products(0, columns, &mut total);
        }
        total
    }

    /// For each row, `finish` of its number and of each of its sums.
    pub fn times(&self, strip: &Strip, finish: impl Fn(usize, Bounded) -> Bounded) -> Vec<Lanes<Bounded>> {
        let (rows, columns) = (&self.forms, &strip.forms);
        let values = self.add(&[(&rows.values, &columns.values)]);
        let in_f32 = self.add(&[(&rows.in_f32, &columns.in_f32)]);
        let energies = self.add(&[(&rows.squares, &columns.squares)]);
        let magnitudes = self.add(&[(&rows.sizes, &columns.sizes)]);
        let flushed = match is_coarse(self.shortcuts) {
            true => self.add(&[(&rows.sizes, &columns.small), (&rows.small, &columns.normal)]),
            false => self.add(&[]),
        };
        let totals = Totals { terms: strip.terms, values, in_f32, magnitudes, energies, flushed };
        vectorized(
            #[inline(always)]
            |_| match is_coarse(self.shortcuts) {
                true => totals.bounded(self.count, self.shortcuts, &finish),
                // As a constant, this leaves no branch in the loop.
                false => totals.bounded(self.count, Shortcuts::default(), &finish),
            },
        )
    }
}

/// The fields of each row's and column's [`Dot`].
struct Totals {
    terms: Lanes,
    values: Vec<Lanes>,
    in_f32: Vec<Lanes<f32>>,
    magnitudes: Vec<Lanes<f32>>,
    energies: Vec<Lanes>,
    flushed: Vec<Lanes<f32>>,
}

impl Totals {
    #[inline(always)]
    fn bounded(
        &self,
        rows: usize,
        shortcuts: Shortcuts,
        finish: &impl Fn(usize, Bounded) -> Bounded,
    ) -> Vec<Lanes<Bounded>> {
        let mut all = Vec::with_capacity(rows);
        for row in 0..rows {
            let (values, in_f32, magnitudes) = (self.values[row], self.in_f32[row], self.magnitudes[row]);
            let (energies, flushed) = (self.energies[row], self.flushed[row]);
            let (mut results, mut errors) = ([0.0; LANES], [0.0; LANES]);
            for lane in 0..LANES {
                let dot = Dot {
                    terms: self.terms[lane],
                    value: values[lane],
                    in_f32: in_f32[lane],
                    magnitude: magnitudes[lane].into(),
                    energy: energies[lane],
                    flushed: flushed[lane].into(),
                };
                Bounded { value: results[lane], error: errors[lane] } = finish(row, dot.bounded(shortcuts));
            }
            all.push(lanes(|lane| Bounded { value: results[lane], error: errors[lane] }));
        }
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::precision::{dot::dot, exact};

    #[test]
    fn each_sum_and_its_limit_are_those_of_its_terms_taken_one_by_one() {
        let factor = |at: usize| exact(((at * at) as f32).sin() * [1.0, 3e-5, 40.0, 0.0, 1.0][at % 7 % 5]);
        let (len, factors) = (301, Vec::from_iter((0..301 * 20).map(factor)));
        let (rows, columns) = factors.split_at(9 * len);
        let coarse = Shortcuts { f16_operands: true, ..Shortcuts::default() };
        for shortcuts in [Shortcuts::default(), coarse, Shortcuts { f16_accumulator: true, ..coarse }] {
            let all = Rows::new(rows, len, shortcuts).times(&Strip::of(columns, len, shortcuts), |_, sum| sum);
            assert_eq!(all.len(), 9);
            for (row, sums) in rows.chunks(len).zip(all) {
                for (column, sum) in columns.chunks(len).zip(sums) {
                    let alone = dot(row.iter().zip(column).map(|(a, b)| (a.value, b.value)), shortcuts);
                    assert!((sum.value - alone.value).abs() < 1e-6 * alone.error, "{sum:?} {alone:?}");
                    // The two sums in f32 round differently.
                    assert!((sum.error / alone.error - 1.0).abs() < 0.05, "{sum:?} {alone:?}");
                }
            }
        }
    }

    #[test]
    fn a_term_that_may_be_flushed_counts_once() {
        let (small, coarse) = (1.0 / 32768.0, Shortcuts { f16_operands: true, ..Shortcuts::default() });
        for (a, b) in [(small, 1.0), (1.0, small), (small, small)] {
            let sum = Rows::new(&[exact(a)], 1, coarse).times(&Strip::of(&[exact(b)], 1, coarse), |_, sum| sum)[0][0];
            assert!((1.0..1.01).contains(&(sum.error / (a * b))), "{sum:?}");
        }
    }
}
