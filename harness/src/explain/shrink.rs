//! Finds a smallest case that fails in the same way, and with it the boundaries of the fault.

use std::collections::BTreeSet;

use conform_ops::{Case, DType, Key, Role, Value, keys};
use conform_reference::Cause;
use conform_reports::{Boundary, CaseResult, Verdict};

use super::group::is_marginal;
use crate::{exec::probe::Prober, explain::axis::Axis};

/// Token counts up to this are tried for a fault that ends again: every known kernel switch lies below it.
const LAST_SWITCH: i64 = 129;
/// Multiply-adds that such a case may take.
const MAX_WORK: f64 = 1e9;
/// Multiply-adds from which a probe takes seconds.
const COSTLY_WORK: f64 = 1e11;
/// Whole blocks of any type, and whole tiles of any kernel.
const LIGHT_SIZE: i64 = 256;

/// A hazard keeps rows this long. Whether a few values are lost is luck, and so would its breaking point be.
const HAZARD_ROW: i64 = 32;

/// A case's key for its tokens, with their count.
fn tokens(case: &Case) -> Option<(&'static str, i64)> {
    case.in_role(Role::Tokens)
        .find_map(|(key, value)| if let Value::Int(count) = value { Some((key.name(), *count)) } else { None })
}

/// A smallest case that is known to fail.
#[derive(Clone)]
pub(super) struct Shrunk {
    /// The case, after those that provoke it.
    pub sequence: Vec<Case>,
    pub result: CaseResult,
    pub boundaries: Vec<Boundary>,
    /// The other cases that were wrong alike on the way.
    pub alike: Vec<Case>,
    /// Whether a common type passes in its place.
    needs_its_type: bool,
}

/// Every function here gives `None` once time is up, and leaves what it has found by then.
impl Shrunk {
    pub fn as_it_is(sequence: &[Case], result: &CaseResult) -> Shrunk {
        let (boundaries, alike) = Default::default();
        Shrunk { sequence: sequence.to_vec(), result: result.clone(), boundaries, alike, needs_its_type: false }
    }

    /// Puts a confirmed cause wherever the judge's stands.
    pub fn rename(&mut self, cause: Cause) {
        let judged = self.result.cause.replace(cause.to_string());
        let sides = self.boundaries.iter_mut().flat_map(|boundary| [&mut boundary.from_cause, &mut boundary.to_cause]);
        sides.filter(|side| **side == judged).for_each(|side| *side = Some(cause.to_string()));
    }

    pub fn case(&self) -> &Case {
        &self.sequence[self.sequence.len() - 1]
    }

    /// The result with another case at one place of the sequence.
    fn with(&self, prober: &mut Prober, place: usize, case: Case) -> Option<CaseResult> {
        let mut sequence = self.sequence.clone();
        sequence[place] = case;
        prober.probe(&sequence)
    }

    fn is_alike(&self, other: &CaseResult) -> bool {
        (other.verdict, &other.cause) == (self.result.verdict, &self.result.cause)
    }

    /// Takes the other case if it fails alike and no less plainly, and says whether it did.
    fn adopt(&mut self, prober: &mut Prober, place: usize, case: Case) -> Option<bool> {
        let result = self.with(prober, place, case.clone())?;
        let is_alike = self.is_alike(&result) && (is_marginal(&self.result) || !is_marginal(&result));
        if is_alike {
            (self.sequence[place], self.result) = (case, result);
            self.alike.push(self.case().clone());
        }
        Some(is_alike)
    }

    /// Records two neighbouring values, if one passes and the other is plainly wrong.
    pub fn bound(&mut self, prober: &mut Prober, place: usize, axis: &Axis, (last, first): (i64, i64)) -> Option<()> {
        let (from, to) = (self.with(prober, place, axis.at(last)?)?, self.with(prober, place, axis.at(first)?)?);
        let is_edge = |right: &CaseResult, wrong: &CaseResult| {
            right.verdict == Verdict::Pass && wrong.verdict.is_finding() && !is_marginal(wrong)
        };
        if is_edge(&from, &to) || is_edge(&to, &from) {
            self.boundaries.push(axis.boundary((last, &from), (first, &to)));
        }
        Some(())
    }

    fn drop_options(&mut self, prober: &mut Prober, place: usize) -> Option<()> {
        // One may be droppable only once another has gone.
        for _ in 0..2 {
            for key in self.sequence[place].options().collect::<Vec<_>>() {
                if let Ok(plainer) = self.sequence[place].varied(&keys![].with(key.name(), key.default())) {
                    // A default size can be the larger one.
                    if plainer.cost().work <= 2.0 * self.sequence[place].cost().work {
                        self.adopt(prober, place, plainer)?;
                    }
                }
            }
        }
        Some(())
    }

    /// Makes the probes of a large case cheap, where its fault does not need long or many rows. A smaller cut could move the
    /// boundary of a fault that depends on a product of sizes.
    fn lighten(&mut self, prober: &mut Prober, place: usize) -> Option<()> {
        let case = self.sequence[place].clone();
        for (key, value) in case.in_role(Role::Rows).chain(case.in_role(Role::Depth)) {
            let is_worth_it = self.sequence[place].cost().work > MAX_WORK && *value >= Value::Int(8 * LIGHT_SIZE);
            let lighter = self.sequence[place].varied(&keys![].with(key.name(), LIGHT_SIZE));
            if let Some(lighter) = lighter.ok().filter(|_| is_worth_it) {
                self.adopt(prober, place, lighter)?;
            }
        }
        Some(())
    }

    /// Lowers a key to the first value that fails alike. It climbs from below, where cases are cheap.
    fn lower(&mut self, prober: &mut Prober, place: usize, key: &'static str, least: i64) -> Option<()> {
        let case = self.sequence[place].clone();
        let axis = Axis { case: &case, key };
        let (mut below, mut first) = (None, axis.value());
        let is_costly = case.cost().work > COSTLY_WORK && first > 1;
        let top = is_costly.then(|| 1 << (first - 1).ilog2()).and_then(|top| Some((top, axis.at(top)?)));
        for value in axis.ladder(least..=first) {
            // The upper rungs of a costly case take twice as long as its last power of two. If that passes, they are left out.
            if let Some((_, at_top)) = top.as_ref().filter(|(top, _)| (top / 16 + 2..*top).contains(&value))
                && self.with(prober, place, at_top.clone())?.verdict == Verdict::Pass
            {
                continue;
            }
            if self.adopt(prober, place, axis.at(value)?)? {
                first = value;
                break;
            }
            below = Some(value);
        }
        let Some(below) = below.filter(|below| *below < first) else { return Some(()) };
        let edge = axis.bisect(below, first, |case| self.adopt(prober, place, case))?;
        self.bound(prober, place, &axis, edge)
    }

    /// Looks for more tokens at which another kernel takes over and is right.
    fn find_end(&mut self, prober: &mut Prober, place: usize, key: &'static str) -> Option<()> {
        let case = self.sequence[place].clone();
        let axis = Axis { case: &case, key };
        let mut wrong = axis.value();
        for value in axis.ladder(wrong..=LAST_SWITCH.max(wrong + 1)) {
            let mut passes = |case: Case| Some(self.with(prober, place, case)?.verdict == Verdict::Pass);
            match axis.at(value).filter(|case| case.cost().work <= MAX_WORK) {
                Some(case) if passes(case.clone())? => {
                    let edge = axis.bisect(wrong, value, passes)?;
                    return self.bound(prober, place, &axis, edge);
                }
                Some(_) => wrong = value,
                None => break,
            }
        }
        Some(())
    }

    fn shrink_at(&mut self, prober: &mut Prober, place: usize) -> Option<()> {
        self.lighten(prober, place)?;
        // Without an option such as a window, one probe of a costly case can take all the time there is.
        let is_costly = self.sequence[place].cost().work > COSTLY_WORK;
        if !is_costly {
            self.drop_options(prober, place)?;
        }
        // Tokens go first, while the other sizes still make the fault plain.
        if let Some((key, _)) = tokens(&self.sequence[place]) {
            self.lower(prober, place, key, 1)?;
            if self.sequence.len() == 1 {
                self.find_end(prober, place, key)?;
            }
        }
        if is_costly {
            self.drop_options(prober, place)?;
        }
        let case = self.sequence[place].clone();
        let is_hazard = self.result.verdict == Verdict::Hazard;
        let least = |key: &Key| {
            let range = key.range().filter(|range| key.role() != Role::Tokens && *range.start() >= 0)?;
            let is_row = is_hazard && matches!(key.role(), Role::Rows | Role::Depth);
            Some((key.name(), (*range.start()).max(if is_row { HAZARD_ROW } else { 1 })))
        };
        case.spelt()
            .filter_map(|(key, _)| least(key))
            .try_for_each(|(key, least)| self.lower(prober, place, key, least))
    }

    /// The smallest case with the types of another.
    fn retyped(&self, like: &Case) -> Option<Case> {
        let mut types = like.values().filter(|(_, value)| matches!(value, Value::Type(_)));
        // A longer block may need a longer row.
        let fit = |case: Case, (key, value): (&Key, &Value)| {
            let longer = |size| case.with(size, like.get(size)?).ok()?.with(key.name(), value).ok();
            case.with(key.name(), value)
                .ok()
                .or_else(|| like.in_role(Role::Depth).find_map(|(key, _)| longer(key.name())))
        };
        types.try_fold(self.case().clone(), fit)
    }

    fn test_type(&mut self, prober: &mut Prober) -> Option<()> {
        let Some((key, own)) = self.case().values().find(|(_, value)| matches!(value, Value::Type(_))) else {
            return Some(());
        };
        let others = [DType::F32, DType::F16, DType::Q8_0].map(Value::Type).into_iter().filter(|other| other != own);
        for other in others.filter_map(|other| self.case().with(key.name(), &other).ok()).collect::<Vec<_>>() {
            let result = prober.probe(std::slice::from_ref(&other))?;
            self.needs_its_type |= result.verdict == Verdict::Pass;
            self.alike.extend(self.is_alike(&result).then_some(other));
        }
        Some(())
    }

    /// The options that the fault needs. A view counts as one whatever it is a view of, and needs its batches.
    fn needs(case: &Case) -> BTreeSet<&'static str> {
        case.options().map(|key| if key.role() == Role::View { "view" } else { key.name() }).collect()
    }

    fn signature(&self) -> BTreeSet<&'static str> {
        let needs = Shrunk::needs(self.case());
        if needs.contains("view") { BTreeSet::from(["view"]) } else { needs }
    }

    /// Whether a wrong case has all that this fault is known to need.
    pub fn explains(&self, prober: &mut Prober, case: &Case) -> Option<bool> {
        let is_before =
            |start: &Boundary| tokens(case).is_some_and(|(key, count)| start.key == key && count < start.first);
        let is_within = !self.boundaries.iter().filter(|boundary| boundary.from == Verdict::Pass).any(is_before);
        if !is_within || !self.signature().is_subset(&Shrunk::needs(case)) {
            return Some(false);
        }
        match self.retyped(case).filter(|_| self.needs_its_type) {
            Some(retyped) => Some(prober.probe(&[retyped])?.verdict != Verdict::Pass),
            None => Some(true),
        }
    }

    /// Whether two that were shrunk apart are best taken for one fault. Sizes alone do not tell two apart, since a
    /// tail lies elsewhere in each type; a start among long prompts does.
    pub fn resembles(&self, other: &Shrunk) -> bool {
        let is_late = |shrunk: &Shrunk| tokens(shrunk.case()).is_some_and(|(_, count)| count > 4 * LAST_SWITCH);
        let (own, others) = (self.signature(), other.signature());
        let is_related = own == others || !own.is_disjoint(&others);
        is_related && is_late(self) == is_late(other)
    }
}

pub(super) fn shrink(prober: &mut Prober, sequence: &[Case], result: &CaseResult) -> Shrunk {
    let original = Shrunk::as_it_is(sequence, result);
    // A race cannot be made to show.
    if result.verdict == Verdict::Flaky {
        return original;
    }
    // One wrong case can spoil a worker for all the next. If that has happened, each gets a worker of its own.
    for isolates in [false, true] {
        prober.isolates = isolates;
        let mut shrunk = original.clone();
        (0..sequence.len()).try_for_each(|place| shrunk.shrink_at(prober, place));
        if sequence.len() == 1 && matches!(result.verdict, Verdict::Fail | Verdict::Crash) {
            shrunk.test_type(prober);
        }
        if shrunk.sequence == sequence || holds_alone(prober, &shrunk) {
            return shrunk;
        }
        prober.forget();
    }
    original
}

/// Whether it fails alike in a fresh worker, and a victim of history is right without its provokers. This is asked
/// even if time is up, since a reproducing command that does not reproduce is worse than a large one.
fn holds_alone(prober: &mut Prober, shrunk: &Shrunk) -> bool {
    let Ok(prepared) = prober.preparer.prepare(shrunk.case()) else { return false };
    let mut runner = prober.runner.sibling();
    runner.deadline = None;
    let alone = runner.attempt(&prepared);
    if shrunk.sequence.len() == 1 { shrunk.is_alike(&alone) } else { alone.verdict == Verdict::Pass }
}
