//! What the wrong cases of a finding share, and the passing cases do not.

use std::collections::BTreeSet;

use conform_ops::{Case, Key, Value};

/// Values of a key that a condition lists. More than this is no longer a pattern.
const LISTED_VALUES: usize = 6;
/// A condition is stated only if it rules out this share of the passing cases that the ones before it leave.
const MIN_RULED_OUT: f64 = 0.25;

/// Something that holds for a key in every wrong case.
struct Condition<'a> {
    key: &'static str,
    seen: BTreeSet<&'a Value>,
}

impl<'a> Condition<'a> {
    fn new(key: &Key, wrong: &[&'a Case]) -> Condition<'a> {
        Condition { key: key.name(), seen: wrong.iter().filter_map(|case| case.get(key.name())).collect() }
    }

    fn range(&self) -> Option<(&Value, &Value)> {
        self.seen.first().copied().zip(self.seen.last().copied()).filter(|(first, _)| matches!(first, Value::Int(_)))
    }

    fn holds(&self, case: &Case) -> bool {
        case.get(self.key).is_some_and(|value| match self.range() {
            Some((min, max)) => (min..=max).contains(&value),
            None => self.seen.len() > LISTED_VALUES || self.seen.contains(value),
        })
    }

    /// A bound is stated only where a passing case lies beyond it.
    fn describe(&self, passing: &[&Case]) -> String {
        let key = self.key;
        let values = || passing.iter().filter_map(|case| case.get(key));
        match self.range().filter(|(min, max)| min != max) {
            Some((min, max)) if values().all(|value| value <= max) => format!("{key} >= {min}"),
            Some((min, max)) if values().all(|value| value >= min) => format!("{key} <= {max}"),
            Some((min, max)) => format!("{key} from {min} to {max}"),
            None => format!("{key} = {}", self.seen.iter().map(ToString::to_string).collect::<Vec<_>>().join(" or ")),
        }
    }
}

/// The few conditions that best set the wrong cases apart from the passing ones. One case is no pattern.
/// Only those on keys that are wanted are stated.
/// Nor are those that a search has refuted: `probed` has the cases that it found wrong alike.
pub(super) fn conditions(
    wrong: &[&Case],
    probed: &[Case],
    mut passing: Vec<&Case>,
    is_wanted: impl Fn(&str) -> bool,
) -> Vec<String> {
    let all: Vec<&Case> = wrong.iter().copied().chain(probed).collect();
    let candidates: Vec<Condition> = wrong[0].values().map(|(key, _)| Condition::new(key, &all)).collect();
    let mut stated = Vec::new();
    while wrong.len() > 1 && !passing.is_empty() {
        let left = |condition: &&Condition| passing.iter().filter(|case| condition.holds(case)).count();
        let Some(best) = candidates.iter().min_by_key(left) else { break };
        if left(&best) as f64 > (1.0 - MIN_RULED_OUT) * passing.len() as f64 {
            break;
        }
        stated.extend(is_wanted(best.key).then(|| best.describe(&passing)));
        passing.retain(|case| best.holds(case));
    }
    stated
}

#[cfg(test)]
mod tests {
    use conform_ops::{DType, Op, Suite};

    use super::*;

    fn conditions_where(is_wrong: impl Fn(&Case) -> bool) -> Vec<String> {
        let cases = Suite::Standard.cases(Op::MulMat);
        let (wrong, passing): (Vec<&Case>, Vec<&Case>) = cases.iter().partition(|case| is_wrong(case));
        conditions(&wrong, &[], passing, |_| true)
    }

    #[test]
    fn a_type_and_a_threshold_are_recognised() {
        let found = conditions_where(|case| case.types() == [DType::Q5_K] && case.get("n") >= Some(&Value::Int(9)));
        assert_eq!(found, ["type = q5_K", "n >= 9"]);
    }

    #[test]
    fn a_condition_that_a_probe_refutes_is_not_stated() {
        let cases = Suite::Standard.cases(Op::MulMat);
        let (wrong, passing): (Vec<&Case>, Vec<&Case>) = cases.iter().partition(|case| case.types() == [DType::Q5_K]);
        let probed = ["mul_mat/type=q8_0".parse().unwrap()];
        assert_eq!(conditions(&wrong, &probed, passing, |_| true)[0], "type = q8_0 or q5_K");
    }

    #[test]
    fn scattered_cases_have_no_condition() {
        assert_eq!(conditions_where(|case| case.stable_hash() % 5 == 0), [""; 0]);
    }
}
