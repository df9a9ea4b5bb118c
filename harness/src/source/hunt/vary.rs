//! Makes valid cases from valid cases, one key at a time. It knows no op: a case says itself whether it is valid.

use conform_ops::{Case, DType, Key, Keys, Role, Setting, Value, keys};
use fastrand::Rng;

use super::values::{self, integers, one_in, pick};

/// How many options a fresh case gets.
const OPTIONS: [usize; 10] = [0, 1, 1, 2, 2, 2, 3, 3, 4, 6];
/// How often a value is drawn for a key before that key is left as it is.
const ATTEMPTS: usize = 4;
/// How many sizes are halved, or doubled, to meet a price.
const STEPS: usize = 48;

/// About the microseconds that a case takes. Choices go by this and not by the clock, so that a seed repeats them.
pub(super) fn price(case: &Case) -> f64 {
    let cost = case.cost();
    500.0 + cost.values / 10.0 + cost.work / 1000.0 + cost.bytes / 500.0
}

fn with(case: &Case, key: &Key, value: impl Setting) -> Option<Case> {
    case.varied(&keys![].with(key.name(), value)).ok()
}

fn rounded_up(size: i64, unit: i64) -> i64 {
    (size + unit - 1) / unit * unit
}

/// The case with a size at or just above this one. Options that depend on it give way last.
fn sized(case: &Case, key: &Key, size: i64) -> Option<Case> {
    let others = integers(case).filter(|(other, value)| other.name() != key.name() && (2..=256).contains(value));
    let is_factor = |(other, _): &(&Key, i64)| !other.role().is_extent() || other.role() == Role::Batch;
    let units = [1, 2, 4].into_iter().chain(others.filter(is_factor).map(|(_, value)| value)).chain([32, 64, 256]);
    let plainer = || {
        let sizes = case.options().filter(|other| other.range().is_some() && other.role() != Role::Magnitude);
        let defaults = sizes.fold(Keys::default(), |keys, other| keys.with(other.name(), other.default()));
        case.varied(&defaults.with(key.name(), size)).ok()
    };
    let is_near = |unit: &i64| key.role() == Role::Depth || *unit <= 4 * size.max(1);
    units.filter(is_near).find_map(|unit| with(case, key, rounded_up(size, unit))).or_else(plainer)
}

/// The case with a value, and with what else must change for that.
pub(super) fn set(case: &Case, key: &Key, value: &Value) -> Option<Case> {
    with(case, key, value).or_else(|| match (value, key.role()) {
        (Value::Type(dtype), _) => {
            let rows = integers(case).filter(|(key, _)| key.role() == Role::Depth);
            let whole =
                |keys: Keys, (key, len): (&Key, i64)| keys.with(key.name(), rounded_up(len, dtype.block_len() as i64));
            case.varied(&rows.fold(keys![].with(key.name(), value), whole)).ok()
        }
        (Value::Int(size @ 1..), Role::Broadcast(whole)) => {
            let Some(Value::Int(len)) = case.get(whole) else { return None };
            case.varied(&keys![].with(key.name(), size).with(whole, rounded_up(*len, *size))).ok()
        }
        (Value::Int(size @ 1..), _) => sized(case, key, *size),
        _ => None,
    })
}

/// Makes the cases of one hunt.
pub(super) struct Varier {
    pub rng: Rng,
    /// The loaded library's own types.
    pub foreign: Vec<DType>,
    /// Whether the target is a llama.cpp build. Our own kernels lack some forms.
    pub is_ggml: bool,
}

impl Varier {
    fn redraw(&mut self, case: &Case, key: &Key) -> Option<Case> {
        (0..ATTEMPTS).find_map(|_| {
            let value = values::draw(&mut self.rng, case, key, &self.foreign);
            set(case, key, &value).filter(|other| other != case && (self.is_ggml || !other.is_for_ggml_alone()))
        })
    }

    /// Draws one of these keys again. Every operand has a view and a magnitude, which would crowd out the op's own options.
    fn redraw_one(&mut self, case: Case, is_free: impl Fn(&Key) -> bool) -> Case {
        let share = |key: &Key| match key.role() {
            _ if key.name() == "threads" => 1,
            Role::Magnitude => 1,
            Role::View => 3,
            _ => 4,
        };
        let free = case.op().keys().iter().filter(|key| is_free(key));
        let lots: Vec<&Key> = free.flat_map(|key| std::iter::repeat_n(key, share(key))).collect();
        let changed = (0..ATTEMPTS.min(lots.len())).find_map(|_| {
            let key = pick(&mut self.rng, &lots);
            self.redraw(&case, key)
        });
        changed.unwrap_or(case)
    }

    /// A case that has little left of its base but the op.
    pub fn fresh(&mut self, base: &Case) -> Case {
        let mut case = base.clone();
        // A stride counts only in a dimension that is longer than 1.
        let is_roomy = one_in(&mut self.rng, 4);
        for key in base.op().keys() {
            if key.is_always_printed() && !one_in(&mut self.rng, 4) {
                case = self.redraw(&case, key).unwrap_or(case);
            }
            if is_roomy && key.role().is_extent() && case.get(key.name()) == Some(&Value::Int(1)) {
                case = with(&case, key, self.rng.i64(1..=3)).unwrap_or(case);
            }
        }
        (0..pick(&mut self.rng, &OPTIONS)).fold(case, |case, _| self.redraw_one(case, |key| !key.is_always_printed()))
    }

    /// A case that differs in a few of the keys that are free.
    pub fn neighbour(&mut self, parent: &Case, is_free: impl Fn(&Key) -> bool) -> Case {
        let mut case = parent.clone();
        // Options would otherwise pile up from one generation to the next.
        let options: Vec<&Key> = parent.options().filter(|key| is_free(key)).collect();
        for key in &options {
            if self.rng.usize(..8) < options.len() {
                case = with(&case, key, key.default()).unwrap_or(case);
            }
        }
        (0..self.rng.usize(1..=3)).fold(case, |case, _| self.redraw_one(case, &is_free))
    }

    /// A case with one number a little larger or smaller.
    pub fn nudged(&mut self, parent: &Case) -> Case {
        let is_spelt = |(key, _): &(&Key, i64)| parent.spelt().any(|(own, _)| own.name() == key.name());
        let numbers: Vec<(&Key, i64)> = integers(parent).filter(is_spelt).collect();
        let Some((key, value)) = self.rng.choice(numbers) else { return parent.clone() };
        let nudged = pick(&mut self.rng, &[value - 1, value + 1, value / 2, value * 2, value + value / 2]);
        set(parent, key, &nudged.value()).unwrap_or_else(|| parent.clone())
    }

    /// Halves sizes until the case is cheap enough. The largest goes last, so that skinny tensors are reached.
    pub fn within(&mut self, mut case: Case, most: f64) -> Option<Case> {
        for step in 0..STEPS {
            if price(&case) <= most {
                return Some(case);
            }
            let is_size = |(key, value): &(&Key, i64)| *value > 1 && key.role() != Role::Magnitude;
            let mut sizes: Vec<(&Key, i64)> = integers(&case).filter(is_size).collect();
            sizes.sort_by_key(|(_, size)| *size);
            if step < STEPS / 2 && sizes.len() > 1 {
                sizes.pop();
            }
            let (key, size) = self.rng.choice(sizes)?;
            let smaller = set(&case, key, &(size / 2 + size % 2).value());
            case = smaller.filter(|smaller| price(smaller) < price(&case)).unwrap_or(case);
        }
        None
    }

    /// The case on exact data of ordinary size, and as large as this price allows.
    pub fn enlarged(&mut self, parent: &Case, most: f64) -> Case {
        let unscaled = parent.in_role(Role::Magnitude).fold(keys![], |keys, (key, _)| keys.with(key.name(), 0));
        let plain = parent.varied(&unscaled).unwrap_or_else(|_| parent.clone());
        let mut case = [keys![threads = 0], keys![data = "normal"], keys![data = "exact"]]
            .iter()
            .fold(plain, |case, keys| case.varied(keys).unwrap_or(case));
        for _ in 0..STEPS {
            let is_long = |(key, _): &(&Key, i64)| key.role().is_extent() && key.role() != Role::Batch;
            let sizes: Vec<(&Key, i64)> = integers(&case).filter(is_long).collect();
            // The smaller of two, so that no dimension is left too short to be shared out.
            let two = [self.rng.choice(&sizes), self.rng.choice(&sizes)].into_iter().flatten();
            let Some(&(key, size)) = two.min_by_key(|(_, size)| *size) else { break };
            let is_capped = key.role() == Role::Depth && key.range().is_some_and(|range| *range.end() <= 4096);
            // A head is as large as kernels are compiled for.
            if !is_capped {
                case = with(&case, key, 2 * size).filter(|larger| price(larger) <= most).unwrap_or(case);
            }
        }
        case
    }

    /// Decoding, a prompt and decoding again, on the weights of this case.
    pub fn sequence(&mut self, case: &Case) -> Vec<Case> {
        let Some((key, _)) = case.in_role(Role::Tokens).next() else { return Vec::new() };
        let prompt = pick(&mut self.rng, &[2, 5, 9, 33, 65]);
        let cases = [1, prompt, 1].into_iter().filter_map(|tokens| with(case, key, tokens));
        cases.filter(|other| price(other) <= 8.0 * price(case)).collect()
    }
}
