//! Patterns for names and for cases. Letter case makes no difference to either.

use std::ops::RangeInclusive;

use conform_ops::{Key, Op, Value};
use wildmatch::WildMatch;

use crate::id::Id;

/// Alternatives between bars, in which `*` stands for any text and `?` for any character.
#[derive(Debug)]
pub(super) struct Glob(Vec<WildMatch>);

impl Glob {
    pub fn new(text: &str) -> Glob {
        Glob(text.split('|').map(|part| WildMatch::new_case_insensitive(part.trim())).collect())
    }

    /// Whether it matches any text.
    pub fn is_open(&self) -> bool {
        self.matches("")
    }

    /// Each alternative as it was written.
    pub fn alternatives(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(WildMatch::to_string)
    }

    pub fn matches(&self, text: &str) -> bool {
        self.0.iter().any(|part| part.matches(text.trim()))
    }
}

#[derive(Debug)]
enum Choice {
    Range(RangeInclusive<i64>),
    Word(Glob),
}

impl Choice {
    /// `key` is what checks the value, if the pattern names one op.
    fn parse(text: &str, key: Option<&Key>) -> Result<Choice, String> {
        if let Some((low, high)) = text.split_once("..") {
            let bound = |text: &str, open: i64| if text.is_empty() { Some(open) } else { text.trim().parse().ok() };
            let range = bound(low, i64::MIN).zip(bound(high, i64::MAX)).map(|(low, high)| low..=high);
            let range = range.filter(|range| !range.is_empty() && key.is_none_or(|key| key.range().is_some()));
            return range
                .map(Choice::Range)
                .ok_or_else(|| format!("`{text}` is no range of this key, such as 9..64 or 9.."));
        }
        // A build may have types of its own.
        match key.filter(|key| !text.contains(['*', '?']) && !matches!(key.default(), Value::Type(_))) {
            Some(key) => {
                Ok(Choice::Word(Glob::new(&key.parse(text, &[]).map_err(|error| error.to_string())?.to_string())))
            }
            None => Ok(Choice::Word(Glob::new(text))),
        }
    }

    fn matches(&self, value: &str) -> bool {
        match self {
            Choice::Range(range) => value.parse().is_ok_and(|value| range.contains(&value)),
            Choice::Word(glob) => glob.matches(value),
        }
    }
}

/// An id whose values may be alternatives, ranges and globs. The keys that it leaves out have their defaults, as in an
/// id, unless it has a `*` somewhere or is an op alone: then they may have any value. A key that ends in `*`, such as
/// `view*`, stands for any one that starts so and that the id spells out.
#[derive(Debug)]
pub(super) struct CasePattern {
    op: Glob,
    keys: Vec<(String, Vec<Choice>)>,
    is_open: bool,
}

impl CasePattern {
    pub fn parse(text: &str) -> Result<CasePattern, String> {
        let (name, pairs) = text.trim().split_once('/').unwrap_or((text.trim(), "*"));
        let is_one = !name.contains(['*', '?', '|']);
        let op = is_one.then(|| name.trim().parse::<Op>()).transpose().map_err(|error| error.to_string())?;
        let glob = Glob::new(op.map_or(name, |op| op.name()));
        let ops: Vec<Op> = Op::every().filter(|op| glob.matches(op.name())).collect();
        let first = ops.first().ok_or_else(|| format!("`{name}` matches no op"))?;

        let mut keys = Vec::new();
        for pair in pairs.split(',').map(|pair| pair.trim().trim_start_matches('*')).filter(|pair| !pair.is_empty()) {
            let (name, values) =
                pair.split_once('=').ok_or_else(|| format!("expected key=value or *, found `{pair}`"))?;
            if let Some(start) = name.trim().strip_suffix('*') {
                let is_there = ops.iter().flat_map(|op| op.keys()).any(|key| key.name().starts_with(start));
                let choices = values.split('|').map(|value| Choice::parse(value.trim(), None));
                let name =
                    is_there.then(|| format!("{start}*")).ok_or_else(|| format!("no key starts with `{start}`"))?;
                keys.push((name, choices.collect::<Result<_, _>>()?));
                continue;
            }
            let key = ops.iter().find_map(|op| op.key(name.trim()).ok()).map_or_else(|| first.key(name.trim()), Ok);
            let key = key.map_err(|error| error.to_string())?;
            let choices = values.split('|').map(|value| Choice::parse(value.trim(), op.and(Some(key))));
            keys.push((key.name().to_owned(), choices.collect::<Result<_, _>>()?));
        }
        Ok(CasePattern { op: glob, keys, is_open: text.contains('*') || pairs == "*" })
    }

    pub fn matches(&self, id: &Id) -> bool {
        let holds = |(key, choices): &(String, Vec<Choice>)| {
            let is_chosen = |value: &str| choices.iter().any(|choice| choice.matches(value));
            match key.strip_suffix('*') {
                Some(start) => id.pairs.iter().any(|(name, value)| name.starts_with(start) && is_chosen(value)),
                None => id.get(key).is_some_and(|value| is_chosen(&value)),
            }
        };
        let is_named_or_default = |&(name, value): &(&str, &str)| {
            self.keys.iter().any(|(key, _)| key == name)
                || id.keys.iter().any(|key| key.name() == name && key.default().to_string() == value)
        };
        self.op.matches(id.op)
            && self.keys.iter().all(holds)
            && (self.is_open || id.pairs.iter().all(is_named_or_default))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_is_an_id_until_it_has_a_star() {
        let id = Id::new("mul_mat/type=q4_K,m=64,n=9,k=256,view_x=pad0,data=exact");
        for (pattern, matches) in [
            ("MUL_MAT", true),
            ("*", true),
            ("mul_*/n=9..", true),
            ("mul_mat/type=Q4_k,n=9,view_x=pad0,data=exact", true),
            ("mul_mat/type=q4_K,n=9,data=exact", false),
            ("mul_mat/type=q4_0|q4_K, n=2..9, mag=0, *", true),
            ("mul_mat/type=q4_*", true),
            ("mul_mat/*view_x=pad?", true),
            ("mul_mat/n=..8,*", false),
            ("mul_mat/view_x=none,*", false),
            ("mul_mat_id/*", false),
            ("*/kv=1..", false),
            ("*/view*=pad?", true),
            ("*/view*=none", false),
            ("mul_mat/mag*=..5", false),
        ] {
            assert_eq!(CasePattern::parse(pattern).unwrap().matches(&id), matches, "{pattern}");
        }
    }
}
