//! The kinds of fault that any op can have, made from the roles of its keys.

use super::{Suite, cycle};
use crate::{Case, Key, Keys, Op, Role, Value, keys, table::Entry};

/// Both sides of a warp, of a work-group and of the largest block.
const TAILS: [i64; 7] = [1, 31, 33, 255, 257, 1023, 1025];
/// Rows of a real length, which kernels split or loop over.
const LONG_ROW: i64 = 4096;
/// Past the end of a grid's second and third dimensions.
const SKINNY: i64 = 65_537;
/// How far a size is raised to make it valid. No block is longer.
const REACH: i64 = 256;
/// The magnitudes at both ends of the range.
const RANGE: i64 = 20;
/// No real-valued key has this for its default.
const OTHER_REAL: f32 = 0.375;
/// What one case may take.
const MAX_VALUES: f64 = 2.5e6;
const MAX_WORK: f64 = 3e7;

fn set(case: &Case, key: &Key, value: &Value) -> Option<Case> {
    case.with(key.name(), value).ok()
}

/// The case with the least valid value of a size from `least` on.
fn sized(case: &Case, key: &Key, least: i64) -> Option<Case> {
    (least..=least + REACH).find_map(|size| set(case, key, &Value::Int(size)))
}

fn keys_where(op: Op, is_wanted: fn(Role) -> bool) -> impl Iterator<Item = &'static Key> {
    op.keys().iter().filter(move |key| is_wanted(key.role()))
}

/// The case with sizes that differ from each other and from 1, so that every stride counts. Those in `kept` stay.
fn roomy(case: Case, kept: &Keys) -> Case {
    let is_open = |key: &&Key| case.get(key.name()) == Some(&Value::Int(1)) && kept.get(key.name()).is_none();
    let ones = keys_where(case.op(), Role::is_extent).filter(is_open);
    let grow = |case: Case, (key, size): (&Key, i64)| set(&case, key, &Value::Int(size)).unwrap_or(case);
    ones.zip([5, 3, 2, 2]).fold(case.clone(), grow)
}

/// The op's samples, and its first one with each value of each choice and type.
fn variants(op: Op, entry: &Entry) -> Vec<Case> {
    let case = |keys: &Keys| op.case(keys).unwrap_or_else(|error| panic!("{op} has the sample {keys:?}: {error}"));
    let mut variants: Vec<Case> = (entry.samples)().iter().map(|keys| roomy(case(keys), keys)).collect();
    let first = variants[0].clone();
    // Whole blocks of any type.
    let long = keys_where(op, |role| role == Role::Depth).find_map(|key| set(&first, key, &Value::Int(REACH)));
    for key in keys_where(op, |role| role != Role::View) {
        for value in key.listed().iter().filter(|value| first.get(key.name()) != Some(value)) {
            variants.extend([&first].into_iter().chain(&long).find_map(|case| set(case, key, value)));
        }
    }
    // A kernel may ignore a parameter that is always the same.
    for key in op.keys().iter().filter(|key| key.is_real()) {
        if variants.iter().all(|case| case.get(key.name()) == first.get(key.name())) {
            variants.extend(first.varied(&keys![].with(key.name(), OTHER_REAL)));
        }
    }
    variants
}

/// Changes the most usual variant, and the others in turn, so that each kind of fault meets each of them. One that refuses gives way to the next.
struct Turns {
    variants: Vec<Case>,
    turn: usize,
    cases: Vec<Case>,
}

impl Turns {
    fn add_from(&mut self, start: usize, change: impl Fn(&Case) -> Option<Case>) {
        let in_turn = self.variants.iter().cycle().skip(start).take(self.variants.len());
        let is_cheap = |case: &Case| case.cost().values <= MAX_VALUES && case.cost().work <= MAX_WORK;
        let found = in_turn.filter_map(change).find(is_cheap);
        self.cases.extend(found.filter(|case| !self.cases.contains(case)));
    }

    /// Changes the most usual variant, which every backend has and which models use.
    fn add_usual(&mut self, change: impl Fn(&Case) -> Option<Case>) {
        self.add_from(0, change);
    }

    fn add_in_turn(&mut self, change: impl Fn(&Case) -> Option<Case>) {
        self.turn += 1;
        self.add_from(self.turn, change);
    }

    fn add(&mut self, change: impl Fn(&Case) -> Option<Case>) {
        self.add_usual(&change);
        self.add_in_turn(change);
    }

    fn tails(&mut self, op: Op) {
        for key in keys_where(op, |role| role.is_extent() && role != Role::Batch) {
            let long = (key.role() == Role::Depth).then_some(LONG_ROW);
            for size in TAILS.into_iter().chain(long) {
                let change = |case: &Case| sized(case, key, size).or_else(|| sized(&narrow(case), key, size));
                self.add_usual(change);
                if key.role() == Role::Depth {
                    self.add_in_turn(change);
                }
            }
        }
    }

    fn broadcasts(&mut self, op: Op) {
        let repeated: Vec<&Key> = keys_where(op, |role| matches!(role, Role::Broadcast(_))).collect();
        let ones = |keys: &[&Key]| keys.iter().fold(keys![], |all, key| all.with(key.name(), 1));
        for (index, key) in repeated.iter().enumerate() {
            let Role::Broadcast(whole) = key.role() else { continue };
            self.add(|case| case.varied(&ones(&[key])).ok());
            self.add(|case| case.varied(&keys![].with(whole, 6).with(key.name(), cycle(&[2, 3], index))).ok());
            // A bias, and then a scalar.
            self.add(|case| case.varied(&ones(&repeated[repeated.len() - 1 - index..])).ok());
        }
    }

    fn views(&mut self, keys: &[&Key]) {
        for key in keys {
            for view in &key.listed()[1..] {
                self.add(|case| set(case, key, view));
            }
        }
        // Each operand another view, so that a kernel that takes one's strides for another's shows.
        for turn in 0..if keys.len() > 1 { 3 } else { 0 } {
            let view = |case: Case, (index, key): (usize, &&Key)| {
                set(&case, key, &cycle(&key.listed()[1..], 2 * turn + index)).unwrap_or(case)
            };
            self.add_in_turn(|case| Some(keys.iter().enumerate().fold(case.clone(), view)));
        }
    }

    fn range(&mut self, keys: &[&Key]) {
        for key in keys {
            let range = key.range().expect("a magnitude is a number");
            for end in [(*range.start()).max(-RANGE), (*range.end()).min(RANGE)] {
                // 16-bit tensors hold neither end.
                let is_wide = |case: &Case| !case.in_role(Role::Type).any(|(_, value)| is_narrow(value));
                self.add_usual(|case| {
                    set(case, key, &Value::Int(end)).filter(|case| end.abs() < RANGE || is_wide(case))
                });
            }
        }
    }

    fn skinny(&mut self, op: Op) {
        for key in keys_where(op, Role::is_extent) {
            self.add_usual(|case| sized(&narrow(case), key, SKINNY));
        }
    }
}

fn is_narrow(value: &Value) -> bool {
    matches!(value, Value::Type(dtype) if dtype.block_bytes() != 4 || dtype.is_quantized())
}

/// The case with sizes as small as they can be, but for rows of a few values.
fn narrow(case: &Case) -> Case {
    let shrink =
        |case: Case, key: &Key| sized(&case, key, if key.role() == Role::Depth { 4 } else { 1 }).unwrap_or(case);
    keys_where(case.op(), Role::is_extent).fold(case.clone(), shrink)
}

/// The cases of an op of the table.
pub(super) fn cases(op: Op, entry: &Entry, suite: Suite) -> Vec<Case> {
    let variants = variants(op, entry);
    if suite == Suite::Smoke {
        return variants[..1].to_vec();
    }
    let mut turns = Turns { cases: variants.clone(), turn: 0, variants };
    // Small cases follow the skinny ones, and show what those left behind.
    turns.skinny(op);
    turns.tails(op);
    turns.broadcasts(op);
    turns.views(&keys_where(op, |role| role == Role::View).collect::<Vec<_>>());
    turns.range(&keys_where(op, |role| role == Role::Magnitude).collect::<Vec<_>>());
    for threads in [1, 3] {
        turns.add_in_turn(|case| case.varied(&keys![threads]).ok());
    }
    turns.cases
}

/// For one of the sixteen ops, the views that its operands have by name. Its module lists the rest.
pub(super) fn of_operands(op: Op) -> Vec<Case> {
    let small = Suite::Standard.cases_at(1, op, &[]).into_iter().filter(|case| case.cost().work < 2e6);
    // With one token most strides count for nothing.
    let has_several = |case: &Case, role: Role| case.in_role(role).any(|(_, size)| *size > Value::Int(1));
    let is_plain = |case: &Case| case.in_role(Role::Magnitude).all(|(key, value)| *value == key.default());
    let variants = small.filter(|case| has_several(case, Role::Tokens) && is_plain(case)).collect();
    let mut turns = Turns { variants, turn: 0, cases: Vec::new() };
    let named = op.keys()[op.spec().keys.len()..].iter();
    turns.views(&named.filter(|key| key.role() == Role::View).collect::<Vec<_>>());
    turns.cases
}
