//! A case's id as text. It may name ops, keys and types that this version does not know.

use std::borrow::Cow;

use conform_ops::{Key, Op, Value};

pub(crate) struct Id<'a> {
    pub op: &'a str,
    /// The keys that it spells out, with their values.
    pub pairs: Vec<(&'a str, &'a str)>,
    /// All the op's keys; none if the op is unknown.
    pub keys: &'static [Key],
}

pub(crate) fn op_named(name: &str) -> Option<Op> {
    Op::every().find(|op| op.name() == name)
}

/// Orders ops as suites do, with unknown ones last.
pub(crate) fn op_order(name: &str) -> (usize, &str) {
    (Op::every().position(|op| op.name() == name).unwrap_or(usize::MAX), name)
}

impl<'a> Id<'a> {
    pub fn new(id: &'a str) -> Id<'a> {
        let (op, pairs) = id.split_once('/').unwrap_or((id, ""));
        let pairs = pairs.split(',').filter_map(|pair| pair.split_once('=')).collect();
        Id { op, pairs, keys: op_named(op).map_or(&[], Op::keys) }
    }

    fn key(&self, name: &str) -> Option<&'static Key> {
        self.keys.iter().find(|key| key.name() == name)
    }

    /// The value of a key, spelt out or by default.
    pub fn get(&self, name: &str) -> Option<Cow<'a, str>> {
        let spelt = self.pairs.iter().find(|(key, _)| *key == name).map(|(_, value)| Cow::Borrowed(*value));
        spelt.or_else(|| Some(self.key(name)?.default().to_string().into()))
    }

    /// The keys that it spells out and could have left to their defaults.
    pub fn options(&self) -> impl Iterator<Item = &'a str> {
        self.pairs.iter().map(|(name, _)| *name).filter(|name| !self.key(name).is_some_and(Key::is_always_printed))
    }

    /// What `--type` filters on. An op with no type key computes in f32.
    pub fn types(&self) -> Vec<&'a str> {
        let is_type = |key: &Key| key.is_always_printed() && matches!(key.default(), Value::Type(_));
        let named =
            self.pairs.iter().filter(|(name, _)| name.starts_with("type") && self.key(name).is_none_or(is_type));
        let types: Vec<&str> = named.map(|(_, value)| *value).collect();
        if types.is_empty() { vec!["f32"] } else { types }
    }
}
