//! Few cases in which every two choices of different factors meet.

use std::collections::BTreeSet;

/// A factor and one of its choices.
type Choice = (usize, usize);

/// Makes rows of one choice of each factor, until each pair that `is_valid` admits has been in a row.
///
/// Greedy: a row starts from the first pair that is left, and each other factor takes the choice that meets the most
/// such pairs while the row stays valid. `is_valid` is asked about whole rows, whose undecided factors have their
/// first choices, so those must go with anything.
pub(super) fn pairwise<T>(factors: &[Vec<T>], is_valid: impl Fn(&[&T]) -> bool) -> Vec<Vec<&T>> {
    let choices = |factor: usize| (0..factors[factor].len()).map(move |choice| (factor, choice));
    let all = || (0..factors.len()).flat_map(choices);
    let mut left: BTreeSet<(Choice, Choice)> =
        all().flat_map(|a| all().filter(move |b| a.0 < b.0).map(move |b| (a, b))).collect();
    let complete = |row: &[Choice]| {
        let chosen = |factor: usize| &factors[factor][row.iter().find(|own| own.0 == factor).map_or(0, |own| own.1)];
        (0..factors.len()).map(chosen).collect::<Vec<_>>()
    };
    let ordered = |a: Choice, b: Choice| (a.min(b), a.max(b));

    let mut rows = Vec::new();
    while let Some((a, b)) = left.pop_first() {
        let mut row = vec![a, b];
        if !is_valid(&complete(&row)) {
            continue;
        }
        for factor in (0..factors.len()).filter(|factor| ![a.0, b.0].contains(factor)) {
            // Ties go round, so that no choice is favoured once its pairs are used up.
            let mut candidates: Vec<Choice> = choices(factor).collect();
            candidates.rotate_left(rows.len() % factors[factor].len());
            candidates.sort_by_cached_key(|&new| {
                std::cmp::Reverse(row.iter().filter(|&&old| left.contains(&ordered(old, new))).count())
            });
            row.extend(candidates.into_iter().find(|new| is_valid(&complete(&[&row[..], &[*new]].concat()))));
        }
        row.iter().for_each(|&a| row.iter().for_each(|&b| _ = left.remove(&ordered(a, b))));
        rows.push(complete(&row));
    }
    rows
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_valid_pair_meets_in_few_rows() {
        let factors: Vec<Vec<String>> =
            "abcdef".chars().map(|name| (0..4).map(|choice| format!("{name}{choice}")).collect()).collect();
        let is_valid = |row: &[&String]| !["a1", "c2"].iter().all(|choice| row.iter().any(|own| own == choice));
        let rows = pairwise(&factors, is_valid);
        assert!(rows.iter().all(|row| is_valid(row)) && rows.len() < 40, "{rows:?}");
        for (index, factor) in factors.iter().enumerate() {
            for (a, b) in factor.iter().flat_map(|a| factors[..index].iter().flatten().map(move |b| (a, b))) {
                assert_eq!(rows.iter().any(|row| row.contains(&a) && row.contains(&b)), is_valid(&[a, b]));
            }
        }
    }
}
