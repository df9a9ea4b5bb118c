//! What an answer's values come to, each on its own.

use conform_ops::vectorized;

use crate::dense::{LANES, Lanes, joined, lanes, larger};

/// The distance between two values, which is infinite if only one is NaN.
#[inline(always)]
pub(super) fn distance(got: f64, want: f64) -> f64 {
    let error = (got - want).abs();
    let error = if error.is_nan() { f64::INFINITY } else { error };
    if (got == want) | (got.is_nan() & want.is_nan()) { 0.0 } else { error }
}

#[derive(Default)]
pub(super) struct Elements {
    /// The position of the one that is furthest off for its limit, and by how many times that.
    pub worst: (usize, f64),
    pub wrong: Vec<usize>,
    error_squares: Lanes,
    value_squares: Lanes,
}

impl Elements {
    #[inline(always)]
    fn add_lanes(&mut self, first: usize, got: &Lanes, want: &Lanes, limits: &Lanes) {
        let errors = lanes(|lane| distance(got[lane], want[lane]));
        let ratios = lanes(|lane| errors[lane] / limits[lane]);
        // Where the error model has no bound, as for 0 / 0, any value is right.
        let ratios = lanes(|lane| if limits[lane].abs() < f64::INFINITY { larger(0.0, ratios[lane]) } else { 0.0 });
        let square = |lane: usize, value: f64| if want[lane].is_nan() { 0.0 } else { value * value };
        self.error_squares = lanes(|lane| self.error_squares[lane] + square(lane, errors[lane]));
        self.value_squares = lanes(|lane| self.value_squares[lane] + square(lane, want[lane]));
        if joined(ratios, larger) > self.worst.1.min(1.0) {
            self.note(first, &ratios);
        }
    }

    #[cold]
    fn note(&mut self, first: usize, ratios: &Lanes) {
        for (position, &ratio) in (first..).zip(ratios) {
            if ratio > self.worst.1 {
                self.worst = (position, ratio);
            }
            if ratio > 1.0 {
                self.wrong.push(position);
            }
        }
    }

    /// Takes in the values from position `first` on, as many as there are limits.
    pub fn add(&mut self, first: usize, got: &[f64], want: &[f64], limits: &[f64]) {
        let [got, want, limits] =
            [&got[first..], &want[first..], limits].map(|all| all[..limits.len()].as_chunks::<LANES>());
        vectorized(
            #[inline(always)]
            |_| {
                for (index, ((got, want), limits)) in got.0.iter().zip(want.0).zip(limits.0).enumerate() {
                    self.add_lanes(first + index * LANES, got, want, limits);
                }
                if !limits.1.is_empty() {
                    let padded = |rest: &[f64]| lanes(|lane| rest.get(lane).copied().unwrap_or(0.0));
                    self.add_lanes(first + limits.0.len() * LANES, &padded(got.1), &padded(want.1), &padded(limits.1));
                }
            },
        );
    }

    /// The sums of the squares of the errors, and of the right values.
    pub fn squares(&self) -> [f64; 2] {
        [self.error_squares, self.value_squares].map(|squares| squares.iter().sum())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_wrong_value_is_listed_wherever_it_lies() {
        let (want, limits) = (Vec::from_iter((0..40).map(f64::from)), [0.5; 37]);
        for position in 3..40 {
            let mut got = want.clone();
            (got[3], got[position]) = (got[3] + 0.25, got[position] + 2.0);
            let mut elements = Elements::default();
            elements.add(3, &got, &want, &limits);
            assert_eq!((elements.worst, &elements.wrong[..]), ((position, 4.0), &[position][..]));
            assert_eq!(elements.squares(), [if position == 3 { 4.0 } else { 4.0625 }, 20_535.0]);
        }
    }

    #[test]
    fn what_is_no_number_is_wrong_unless_it_is_wanted_or_has_no_limit() {
        let (nan, inf) = (f64::NAN, f64::INFINITY);
        let got = [nan, inf, nan, 1.0, -inf, nan, nan, 9.0];
        let want = [nan, inf, 1.0, nan, inf, 1.0, 1.0, 1.0];
        let mut elements = Elements::default();
        elements.add(0, &got, &want, &[1.0, 1.0, 1.0, 1.0, 1.0, inf, nan, 1.0]);
        assert_eq!((elements.worst, elements.wrong), ((2, inf), vec![2, 3, 4, 7]));
    }
}
