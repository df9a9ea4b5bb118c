//! The cases that a bug is expected in, once it has been found. Few of them are run, so that it does not use up the budget.

use std::collections::{BTreeMap, BTreeSet};

use conform_ops::{Case, Key, Keys, Role, Value, View};
use conform_reports::{CaseResult, Verdict};

/// What a bug asks of one key, besides that it has not its default.
#[derive(Debug, Clone, PartialEq)]
enum Need {
    Nothing,
    Is(Value),
    AtLeast(i64),
    AtMost(i64),
    Parts(BTreeSet<&'static str>),
}

pub(crate) fn parts(view: &Value) -> BTreeSet<&'static str> {
    View::like(&view.to_string()).parts().into_iter().map(|(part, _)| part).collect()
}

impl Need {
    fn of(key: &Key, value: &Value) -> Need {
        match (key.role(), value) {
            (Role::View, _) => Need::Parts(parts(value)),
            (Role::Magnitude, Value::Int(power @ ..0)) => Need::AtMost(power / 2),
            (Role::Magnitude, Value::Int(power)) => Need::AtLeast(power / 2),
            (_, Value::Int(size)) if *value > key.default() => Need::AtLeast(*size),
            (_, Value::Int(_)) => Need::Nothing,
            _ if key.is_real() => Need::Nothing,
            _ => Need::Is(value.clone()),
        }
    }

    fn holds(&self, value: &Value) -> bool {
        match self {
            Need::Nothing => true,
            Need::Is(own) => own == value,
            Need::AtLeast(least) => *value >= Value::Int(*least),
            Need::AtMost(most) => *value <= Value::Int(*most),
            Need::Parts(own) => own.is_subset(&parts(value)),
        }
    }

    fn or(&self, other: &Need) -> Need {
        match (self, other) {
            (Need::AtLeast(own), Need::AtLeast(other)) => Need::AtLeast(*own.min(other)),
            (Need::AtMost(own), Need::AtMost(other)) => Need::AtMost(*own.max(other)),
            (Need::Parts(own), Need::Parts(other)) => Need::Parts(own & other),
            _ if self == other => self.clone(),
            _ => Need::Nothing,
        }
    }
}

pub(crate) struct Bug {
    verdict: Verdict,
    cause: Option<String>,
    needs: BTreeMap<&'static str, Need>,
    /// Of the cases that have what it needs, those that passed and those that did not.
    passed: u64,
    wrong: u64,
}

impl Bug {
    /// `case` has only what the bug needs.
    pub(super) fn new(case: &Case, result: &CaseResult) -> Bug {
        let changed = case.values().filter(|(key, value)| **value != key.default());
        let needs = changed.map(|(key, value)| (key.name(), Need::of(key, value))).collect();
        Bug { verdict: result.verdict, cause: result.cause.clone(), needs, passed: 0, wrong: 1 }
    }

    pub(super) fn may_be_in(&self, case: &Case) -> bool {
        let mut needed = case.values().filter_map(|(key, value)| Some((self.needs.get(key.name())?, key, value)));
        needed.all(|(need, key, value)| *value != key.default() && need.holds(value))
    }

    pub(super) fn is_like(&self, result: &CaseResult) -> bool {
        (self.verdict, &self.cause) == (result.verdict, &result.cause)
    }

    /// Takes in another that fails alike and needs the same keys, and says whether it did.
    pub(super) fn absorb(&mut self, other: &Bug) -> bool {
        let is_same =
            (self.verdict, &self.cause) == (other.verdict, &other.cause) && self.needs.keys().eq(other.needs.keys());
        if is_same {
            self.needs.values_mut().zip(other.needs.values()).for_each(|(own, other)| *own = own.or(other));
            self.wrong += 1;
        }
        is_same
    }

    /// For a crash that needs nothing but a view, and perhaps a type: the parts of that view.
    pub(super) fn crashing_view(&self) -> Option<&BTreeSet<&'static str>> {
        let mut needs = self.needs.iter().filter(|(key, _)| !key.starts_with("type")).map(|(_, need)| need);
        match (self.verdict, needs.next(), needs.next()) {
            (Verdict::Crash, Some(Need::Parts(parts)), None) if !parts.is_empty() => Some(parts),
            _ => None,
        }
    }

    pub(super) fn count_pass(&mut self) {
        self.passed += 1;
    }

    /// The share of its cases that are run all the same. That rises as they pass, so a guess that is too wide hides
    /// nothing for long. The bug is then met about as often as the root of its cases' number, and less if that costs a worker.
    pub(super) fn admitted(&self) -> f64 {
        let price = match self.verdict {
            Verdict::Timeout => 1000.0,
            Verdict::Crash => 8.0,
            _ => 1.0,
        };
        let (passed, wrong) = (self.passed as f64, self.wrong as f64);
        (passed + wrong) / (price * wrong * (8.0 + wrong))
    }

    /// The case with the defaults of the keys that this bug does not need, or else of those that it does.
    pub fn divide(&self, case: &Case, keeps_needs: bool) -> Option<Case> {
        let dropped = case.op().keys().iter().filter(|key| self.needs.contains_key(key.name()) != keeps_needs);
        case.varied(&dropped.fold(Keys::default(), |keys, key| keys.with(key.name(), key.default()))).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bug(id: &str) -> Bug {
        Bug::new(&id.parse().unwrap(), &CaseResult::new("ggml:CPU", id, Verdict::Fail))
    }

    #[test]
    fn a_bug_is_expected_in_other_spellings_of_what_it_needs_and_nowhere_else() {
        let bug = bug("mul_mat/type=q4_0,n=4,view_x=pad0");
        for (id, is_expected) in [
            ("mul_mat/type=q4_0,m=7,n=9,view_x=gap3x1x0,batch=2", true),
            ("mul_mat/type=q4_0,n=4,view_x=window", true),
            ("mul_mat/type=q4_0,n=3,view_x=pad0", false),
            ("mul_mat/type=q8_0,n=4,view_x=pad0", false),
            ("mul_mat/type=q4_0,n=4,view_x=pad1", false),
            ("mul_mat/type=q4_0,n=4,view_w=pad0", false),
        ] {
            assert_eq!(bug.may_be_in(&id.parse().unwrap()), is_expected, "{id}");
        }
    }

    #[test]
    fn a_guess_whose_cases_pass_stops_keeping_them_out() {
        let mut bug = bug("mul_mat/n=4");
        assert!(bug.admitted() < 0.2);
        (0..10).for_each(|_| bug.count_pass());
        assert!(bug.admitted() >= 1.0);
    }
}
