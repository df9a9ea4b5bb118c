//! Finds a few patterns that match some cases of an op and none of the others.
//!
//! A pattern starts as one case, takes in every other that it can, and then sheds the conditions that it does not need.

use conform_ops::{Key, Op, Value};

use crate::id::Id;

/// Ids say more than a pattern that stands for fewer cases than this.
const WORTHWHILE: usize = 3;
/// Cases that nothing ties together are listed once this many patterns have been tried.
const MAX_ATTEMPTS: usize = 100;

/// What a pattern asks of one key. Words are numbered, so that every value is an integer.
#[derive(Clone)]
enum Condition {
    Between(i64, i64),
    Among(Vec<i64>),
}

const ANY: Condition = Condition::Between(i64::MIN, i64::MAX);

impl Condition {
    fn holds(&self, value: i64) -> bool {
        match self {
            Condition::Between(low, high) => (*low..=*high).contains(&value),
            Condition::Among(values) => values.contains(&value),
        }
    }

    fn with(&self, value: i64) -> Condition {
        match self {
            Condition::Between(low, high) => Condition::Between(value.min(*low), value.max(*high)),
            Condition::Among(values) if values.contains(&value) => self.clone(),
            Condition::Among(values) => Condition::Among([values, &[value][..]].concat()),
        }
    }

    fn text(&self, words: &[String]) -> Option<String> {
        Some(match *self {
            Condition::Between(i64::MIN, i64::MAX) => return None,
            Condition::Between(i64::MIN, high) => format!("..{high}"),
            Condition::Between(low, i64::MAX) => format!("{low}.."),
            Condition::Between(low, high) if low == high => low.to_string(),
            Condition::Between(low, high) => format!("{low}..{high}"),
            Condition::Among(ref values) => {
                values.iter().map(|&word| &words[word as usize][..]).collect::<Vec<_>>().join("|")
            }
        })
    }
}

fn covers(conditions: &[Condition], point: &[i64]) -> bool {
    conditions.iter().zip(point).all(|(condition, value)| condition.holds(*value))
}

fn point(id: &str, keys: &[Key], words: &mut Vec<String>) -> Vec<i64> {
    let id = Id::new(id);
    let number = |key: &Key| {
        let text = id.get(key.name()).unwrap_or_default();
        if key.range().is_some() {
            return text.parse().unwrap_or_default();
        }
        let known = words.iter().position(|word| *word == text);
        known.unwrap_or_else(|| (words.push(text.into_owned()), words.len() - 1).1) as i64
    };
    keys.iter().map(number).collect()
}

/// Drops what keeps no case out. Sizes go first and types last: those are what a reader looks for.
fn loosen(conditions: &mut [Condition], keys: &[Key], is_safe: impl Fn(&[Condition]) -> bool) {
    let mut order: Vec<usize> = (0..keys.len()).collect();
    order.sort_by_key(|&at| match (keys[at].default(), keys[at].name()) {
        (Value::Type(_), _) => 4,
        (_, "n" | "mag") => 3,
        (Value::Choice(_), _) => 2,
        _ => usize::from(!keys[at].is_always_printed()),
    });
    for at in order {
        let mut looser = vec![ANY];
        if let Condition::Between(low, high) = conditions[at] {
            looser.extend([Condition::Between(low, i64::MAX), Condition::Between(i64::MIN, high)]);
        }
        let tight = conditions[at].clone();
        let kept = looser.into_iter().find(|condition| {
            conditions[at] = condition.clone();
            is_safe(conditions)
        });
        conditions[at] = kept.unwrap_or(tight);
    }
}

/// Patterns and ids that together match all of `wanted` and none of `unwanted`.
pub(super) fn patterns(op: Op, wanted: &[&str], unwanted: &[&str]) -> Vec<String> {
    let (keys, mut words) = (op.keys(), Vec::new());
    let unwanted: Vec<Vec<i64>> = unwanted.iter().map(|id| point(id, keys, &mut words)).collect();
    let mut left: Vec<(&str, Vec<i64>)> = wanted.iter().map(|id| (*id, point(id, keys, &mut words))).collect();
    let is_safe = |conditions: &[Condition]| !unwanted.iter().any(|point| covers(conditions, point));
    let (mut patterns, mut ids) = (Vec::new(), Vec::new());
    for _ in 0..MAX_ATTEMPTS {
        let Some((id, seed)) = left.first() else { break };
        let only = |(key, &value): (&Key, &i64)| match key.range() {
            Some(_) => Condition::Between(value, value),
            None => Condition::Among(vec![value]),
        };
        let mut conditions: Vec<Condition> = keys.iter().zip(seed).map(only).collect();
        for (_, point) in &left {
            let wider: Vec<_> = conditions.iter().zip(point).map(|(condition, value)| condition.with(*value)).collect();
            if !covers(&conditions, point) && is_safe(&wider) {
                conditions = wider;
            }
        }
        loosen(&mut conditions, keys, is_safe);
        if left.iter().filter(|(_, point)| covers(&conditions, point)).count() < WORTHWHILE || !is_safe(&conditions) {
            ids.push((*id).to_owned());
            left.remove(0);
            continue;
        }
        left.retain(|(_, point)| !covers(&conditions, point));
        let pair = |(key, condition): (&Key, &Condition)| Some(format!("{}={},", key.name(), condition.text(&words)?));
        patterns.push(format!("{op}/{}*", keys.iter().zip(&conditions).filter_map(pair).collect::<String>()));
    }
    patterns.into_iter().chain(ids).chain(left.into_iter().map(|(id, _)| id.to_owned())).collect()
}
