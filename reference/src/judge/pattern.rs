//! Where the wrong values of an answer lie, and what that looks like.

use std::fmt;

use super::Expected;

/// No kernel has a longer tile, so a longer run of wrong indices is no tail.
const LONGEST_TAIL: usize = 255;

/// A familiar form of errors.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub enum Pattern {
    /// The answer is the right one times this.
    Gain(f64),
    /// One head of several is wrong.
    OneHead(usize),
    /// The last indices along an axis are wrong: the last tile, or what is left after whole ones.
    Tail {
        /// What the indices count.
        axis: &'static str,
        /// How many are wrong.
        count: usize,
    },
    /// Everything from an index on is wrong.
    PastIndex {
        /// What the index counts.
        axis: &'static str,
        /// The first that is wrong.
        first: usize,
    },
}

impl Pattern {
    /// Its kind, in one word.
    pub fn name(&self) -> &'static str {
        match self {
            Pattern::Gain(_) => "gain",
            Pattern::OneHead(_) => "one-head",
            Pattern::Tail { .. } => "tail",
            Pattern::PastIndex { .. } => "past-index",
        }
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Pattern::Gain(0.0) => write!(f, "every value is zero"),
            Pattern::Gain(gain) => {
                // Two digits of its distance from 1 always show.
                let decimals = (1.0 - (gain - 1.0).abs().log10().floor()).clamp(5.0, 12.0) as usize;
                write!(f, "a constant gain of {gain:.decimals$}")
            }
            Pattern::OneHead(head) => write!(f, "only head {head}"),
            Pattern::Tail { axis, count: 1 } => write!(f, "a tail: the last {axis}"),
            Pattern::Tail { axis, count } => write!(f, "a tail: the last {count} along the {axis} axis"),
            Pattern::PastIndex { axis, first } => write!(f, "everything from {axis} {first} on"),
        }
    }
}

/// The indices along one axis at which some value is wrong.
struct Reach {
    axis: &'static str,
    size: usize,
    first: usize,
    last: usize,
    count: usize,
}

impl Reach {
    /// Whether they run to the end, from past the start, with few gaps.
    fn is_suffix(&self) -> bool {
        self.first > 0 && self.last + 1 == self.size && 10 * self.count >= 9 * (self.size - self.first)
    }

    fn pattern(&self) -> Option<Pattern> {
        let Reach { axis, first, .. } = *self;
        let count = self.size - first;
        match self.is_suffix() {
            _ if axis == "head" && self.count == 1 => Some(Pattern::OneHead(first)),
            true if count == 1 || (count < first && count <= (1 << first.trailing_zeros()).min(LONGEST_TAIL)) => {
                Some(Pattern::Tail { axis, count })
            }
            true => Some(Pattern::PastIndex { axis, first }),
            false => None,
        }
    }
}

impl Expected {
    /// For an answer that does not fit: the extent of the values that are wrong on their own, and the pattern.
    pub(super) fn describe(&self, got: &[f64], wrong: &[usize]) -> (Option<String>, Option<Pattern>) {
        if wrong.is_empty() {
            return (None, self.gain(got));
        }
        let mut is_hit = self.shape.map(|size| vec![false; size]);
        for &position in wrong {
            is_hit.iter_mut().zip(self.locate(position).1).for_each(|(is_hit, index)| is_hit[index] = true);
        }
        let reach = |(&axis, is_hit): (&&'static str, &Vec<bool>)| {
            let (first, last) = (is_hit.iter().position(|hit| *hit)?, is_hit.iter().rposition(|hit| *hit)?);
            let count = is_hit.iter().filter(|hit| **hit).count();
            (last - first + 1 < is_hit.len()).then_some(Reach { axis, size: is_hit.len(), first, last, count })
        };
        let confined: Vec<Reach> = self.axes.iter().zip(&is_hit).filter_map(reach).collect();

        let mut text = format!("{} of {} values of {} are wrong", wrong.len(), self.values.len(), self.name);
        for Reach { axis, size, first, last, .. } in &confined {
            text += &match first == last {
                true => format!(", {axis} {first} of {size}"),
                false => format!(", {axis} {first} to {last} of {size}"),
            };
        }
        // A stray value or two are confined along every axis, and are no pattern.
        let local = if let [reach] = &confined[..] { reach.pattern() } else { None };
        (Some(text), self.gain(got).or(local).or_else(|| self.past_element(wrong)))
    }

    /// The factor that explains nine tenths of the error and of the answer, if one does.
    fn gain(&self, got: &[f64]) -> Option<Pattern> {
        let pairs = || got.iter().zip(&self.values).filter(|(_, want)| !want.is_nan());
        let gain =
            pairs().map(|(got, want)| got * want).sum::<f64>() / pairs().map(|(_, want)| want * want).sum::<f64>();
        let misfit = |gain: f64| pairs().map(|(got, want)| (got - gain * want).powi(2)).sum::<f64>();
        // One number fits a handful of values by chance.
        (pairs().filter(|(_, want)| **want != 0.0).count() >= 8 && misfit(gain) <= 0.1 * misfit(1.0).min(misfit(0.0)))
            .then_some(Pattern::Gain(gain))
    }

    /// Whether most values are wrong from one place in memory on, and none before it.
    fn past_element(&self, wrong: &[usize]) -> Option<Pattern> {
        let per_round: usize = self.shape.iter().product();
        let first = wrong.iter().map(|position| position % per_round).min()?;
        let after = (per_round - first) * (self.values.len() / per_round);
        (first >= self.shape[0] && after >= 8 && 10 * wrong.len() >= 9 * after)
            .then_some(Pattern::PastIndex { axis: "element", first })
    }
}
