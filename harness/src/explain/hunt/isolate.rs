//! Takes from a wrong case whatever its fault does not need, in a few probes. What is left tells one bug from another.

use conform_ops::{Case, Key, Role, Setting, Value, View, keys};
use conform_reports::{CaseResult, Verdict};

use crate::{
    exec::probe::Prober,
    explain::{axis::Axis, group::is_marginal},
    source::hunt::parts,
};

/// A wrong case with its result. Each function here gives `None` once time is up.
#[derive(Clone)]
pub(super) struct Wrong {
    pub case: Case,
    pub result: CaseResult,
}

impl Wrong {
    fn is_alike(&self, other: &CaseResult) -> bool {
        // What a stray read or write hits depends on the sizes, and so does the cause that the judge sees.
        let has_cause = other.cause == self.result.cause || other.verdict == Verdict::Crash;
        // Data at the end of a range can make a plain failure look like a hazard.
        let is_unmasked = (self.result.verdict, other.verdict) == (Verdict::Hazard, Verdict::Fail);
        let is_same = other.verdict == self.result.verdict && has_cause;
        (is_same || is_unmasked) && (is_marginal(&self.result) || !is_marginal(other))
    }

    /// Takes the other case if it fails alike, and says whether it did.
    pub fn adopt(&mut self, prober: &mut Prober, other: Option<Case>) -> Option<bool> {
        // A default size can be the larger one.
        let is_cheap = |other: &Case| other.cost().work <= (2.0 * self.case.cost().work).max(2e7);
        let Some(case) = other.filter(|other| *other != self.case && is_cheap(other)) else { return Some(false) };
        let result = prober.probe(std::slice::from_ref(&case))?;
        let is_alike = self.is_alike(&result);
        if is_alike {
            *self = Wrong { case, result };
        }
        Some(is_alike)
    }

    /// Takes the first of some values of a key with which it fails alike.
    fn adopt_any(&mut self, prober: &mut Prober, key: &Key, values: impl IntoIterator<Item = Value>) -> Option<bool> {
        for value in values {
            if self.adopt(prober, self.case.varied(&keys![].with(key.name(), value)).ok())? {
                return Some(true);
            }
        }
        Some(false)
    }

    fn changed(&self) -> Vec<(&'static Key, Value)> {
        let changed = self.case.values().filter(|(key, value)| **value != key.default());
        changed.map(|(key, value)| (key, value.clone())).collect()
    }

    /// A view with a name or the least misalignment where one will do, and else one with as few parts as it can have.
    fn simplify_view(&mut self, prober: &mut Prober, key: &Key) -> Option<()> {
        loop {
            let own = self.case.get(key.name())?.clone();
            let (mut listed, own_parts) = (key.listed(), parts(&own));
            listed.extend([View::default().after(1), View::with_gaps([1, 0, 0])].map(|view| view.value()));
            let is_listed = listed.contains(&own);
            let earlier = listed.into_iter().take_while(|view| *view != own);
            let named = earlier.filter(|view| parts(view).is_subset(&own_parts));
            if self.adopt_any(prober, key, named)? || is_listed {
                return Some(());
            }
            let simpler = View::like(&own.to_string()).parts().into_iter().map(|(_, view)| view.value());
            if !self.adopt_any(prober, key, simpler)? {
                return Some(());
            }
        }
    }

    pub fn isolate(&mut self, prober: &mut Prober) -> Option<()> {
        // Options go before sizes and types, and one may be needless only once another has gone.
        for _ in 0..2 {
            let mut changed = self.changed();
            changed.reverse();
            changed.sort_by_key(|(key, _)| key.is_always_printed());
            for (key, _) in changed {
                self.adopt_any(prober, key, [key.default()])?;
            }
        }
        for (key, value) in self.changed() {
            match (key.role(), key.default(), value) {
                (Role::View, ..) => self.simplify_view(prober, key)?,
                (Role::Magnitude, ..) => {}
                (_, Value::Int(default), Value::Int(size)) if size > default + 1 => {
                    let sizes = Axis { case: &self.case, key: key.name() }.ladder(default + 1..=size);
                    self.adopt_any(prober, key, sizes.into_iter().map(Value::Int))?;
                }
                _ => {}
            }
        }
        Some(())
    }
}
