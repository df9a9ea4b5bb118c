//! A case: an op and a value for each of its keys, written `op/key=value,key=value`.
//!
//! Cases are key-value lists rather than one struct for each op, so that parsing, printing, filtering and
//! varying a key are written once. Each op's module offers a typed view of its cases.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{CaseError, Cost, DType, Key, Op, Problem, Value, data::Rng};

/// Inputs and outputs of one case may not exceed this many bytes. Beyond it no runner could hold them.
const MAX_BYTES: f64 = (1u64 << 40) as f64;

/// One test of one op. Every `Case` is well formed and obeys its op's shape rules.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Case {
    op: Op,
    values: Vec<Value>,
    /// Present if the data is a real model's: the bits of the parameters that no key can state.
    recorded: Option<Vec<(String, u32)>>,
}

impl Case {
    /// The op under test.
    pub fn op(&self) -> Op {
        self.op
    }

    /// Each key of the op with its value here.
    pub fn values(&self) -> impl Iterator<Item = (&'static Key, &Value)> {
        self.op.keys().iter().zip(&self.values)
    }

    /// The value of a key, if the op has it.
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.values().find(|(candidate, _)| candidate.name() == key).map(|(_, value)| value)
    }

    /// The types that the id names: what `--type` filters on. An op with no type key computes in f32.
    pub fn types(&self) -> Vec<DType> {
        let named = self.values().filter_map(|(key, value)| match value {
            Value::Type(dtype) if key.is_always_printed() => Some(*dtype),
            _ => None,
        });
        let types: Vec<DType> = named.collect();
        if types.is_empty() { vec![DType::F32] } else { types }
    }

    /// The keys that its id spells out, with their values.
    pub fn spelt(&self) -> impl Iterator<Item = (&'static Key, &Value)> {
        self.values().filter(|(key, value)| key.is_always_printed() || **value != key.default())
    }

    /// The keys that an id may omit, and that do not have their defaults.
    pub fn options(&self) -> impl Iterator<Item = &'static Key> {
        self.spelt().map(|(key, _)| key).filter(|key| !key.is_always_printed())
    }

    /// Whether it has no options.
    pub fn is_plain(&self) -> bool {
        self.options().next().is_none()
    }

    /// The same case with another value for one key, if that is well formed.
    pub fn with(&self, key: &str, value: &Value) -> Result<Case, CaseError> {
        if self.is_recorded() {
            return Err(CaseError::Impossible("a recorded case cannot be changed".to_owned()));
        }
        let (index, mut changed) = (self.op.key_index(key)?, self.clone());
        let foreign = if let Value::Type(dtype) = value { std::slice::from_ref(dtype) } else { &[] };
        changed.values[index] = self.op.keys()[index].parse(&value.to_string(), foreign)?;
        changed.checked()
    }

    /// The case of tensors that were recorded from a model, whose id only describes them. `parameters` take the place
    /// of what the op would derive from its keys.
    pub fn recorded<'a>(self, parameters: impl IntoIterator<Item = (&'a str, f32)>) -> Case {
        let bits = parameters.into_iter().map(|(name, value)| (name.to_owned(), value.to_bits()));
        Case { recorded: Some(bits.collect()), ..self }
    }

    /// Whether its data is recorded and not generated.
    pub fn is_recorded(&self) -> bool {
        self.recorded.is_some()
    }

    /// The parameters that it was recorded with.
    pub fn parameters(&self) -> impl Iterator<Item = (&str, f32)> {
        self.recorded.iter().flatten().map(|(name, bits)| (&name[..], f32::from_bits(*bits)))
    }

    pub(crate) fn parameter_or(&self, name: &str, derived: f32) -> f32 {
        self.parameters().find(|(own, _)| *own == name).map_or(derived, |(_, value)| value)
    }

    /// Whether ggml is to compute it in the memory of its input.
    pub fn is_in_place(&self) -> bool {
        self.get(Key::IN_PLACE.name()).is_some() && self.is_on(Key::IN_PLACE.name())
    }

    /// The thread count that the case asks of a CPU target, if any.
    pub fn threads(&self) -> Option<usize> {
        match self.get(Key::THREADS.name()) {
            Some(&Value::Int(threads)) if threads > 0 => Some(threads as usize),
            _ => None,
        }
    }

    /// What running the case takes, without generating it.
    pub fn cost(&self) -> Cost {
        (self.op.spec().cost)(self)
    }

    /// The inputs of the case under a seed.
    pub fn generate(&self, seed: u64) -> Problem {
        // The stream does not depend on the sizes, so a smaller case holds a part of a larger one's data.
        (self.op.spec().generate)(self, Rng::new(seed).named(self.op.name()))
    }

    /// A number that depends on the id alone and never changes.
    pub fn stable_hash(&self) -> u64 {
        Rng::new(0).named(&self.to_string()).bits()
    }

    /// Which of `count` shards has the case, from 1. That depends on the id alone, and not on `n` or `mag`: decoding
    /// and the prompt that follows it on the same weights must stay together.
    pub fn shard(&self, count: u64) -> u64 {
        let pairs = self.spelt().filter(|(key, _)| !matches!(key.name(), "n" | "mag"));
        let named = |rng: Rng, (key, value): (&Key, &Value)| rng.named(&format!(",{}={value}", key.name()));
        1 + pairs.fold(Rng::new(0).named(self.op.name()), named).bits() % count
    }

    pub(crate) fn int(&self, key: &str) -> i64 {
        match self.get(key) {
            Some(Value::Int(value)) => *value,
            _ => panic!("{} has no integer key {key}", self.op),
        }
    }

    pub(crate) fn size(&self, key: &str) -> usize {
        self.int(key) as usize
    }

    pub(crate) fn sizes<const N: usize>(&self, keys: [&str; N]) -> [usize; N] {
        keys.map(|key| self.size(key))
    }

    /// For a key whose 0 stands for something that depends on the other keys.
    pub(crate) fn size_or(&self, key: &str, otherwise: usize) -> usize {
        if self.int(key) == 0 { otherwise } else { self.size(key) }
    }

    pub(crate) fn number(&self, key: &str) -> f32 {
        self.choice(key).parse().expect("a key has checked it")
    }

    /// For a key whose 0 stands for something that depends on the other keys.
    pub(crate) fn number_or(&self, key: &str, otherwise: f32) -> f32 {
        if self.number(key) == 0.0 { otherwise } else { self.number(key) }
    }

    pub(crate) fn is_on(&self, key: &str) -> bool {
        self.choice(key) == "yes"
    }

    pub(crate) fn dtype(&self, key: &str) -> DType {
        match self.get(key) {
            Some(Value::Type(dtype)) => *dtype,
            _ => panic!("{} has no type key {key}", self.op),
        }
    }

    pub(crate) fn choice(&self, key: &str) -> &str {
        match self.get(key) {
            Some(Value::Choice(name)) => name,
            _ => panic!("{} has no choice key {key}", self.op),
        }
    }

    fn checked(self) -> Result<Self, CaseError> {
        (self.op.spec().check)(&self).map_err(CaseError::Impossible)?;
        let bytes = self.cost().bytes;
        if bytes > MAX_BYTES {
            let tebibytes = bytes / MAX_BYTES;
            return Err(CaseError::Impossible(format!("its tensors take {tebibytes:.1} TiB and the limit is 1 TiB")));
        }
        Ok(self)
    }
}

impl FromStr for Case {
    type Err = CaseError;

    fn from_str(id: &str) -> Result<Self, CaseError> {
        Case::parse(id, &[])
    }
}

impl Case {
    /// Reads an id, which may also name the types in `foreign`.
    pub fn parse(id: &str, foreign: &[DType]) -> Result<Case, CaseError> {
        let (op, pairs) = id.split_once('/').unwrap_or((id, ""));
        let op: Op = op.trim().parse()?;
        let keys = op.keys();
        let mut given: Vec<Option<Value>> = vec![None; keys.len()];
        for pair in pairs.split(',').map(str::trim).filter(|pair| !pair.is_empty()) {
            let Some((name, text)) = pair.split_once('=') else {
                let shown: String = pair.chars().take(64).collect();
                return Err(CaseError::Malformed(format!("expected key=value, found `{}`", shown.escape_debug())));
            };
            let index = op.key_index(name.trim())?;
            if given[index].replace(keys[index].parse(text.trim(), foreign)?).is_some() {
                return Err(CaseError::Malformed(format!("`{}` is given twice", keys[index].name())));
            }
        }
        let values = given.into_iter().zip(keys).map(|(value, key)| value.unwrap_or_else(|| key.default())).collect();
        Case { op, values, recorded: None }.checked()
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.op)?;
        for (index, (key, value)) in self.spelt().enumerate() {
            write!(f, "{}{}={value}", if index == 0 { '/' } else { ',' }, key.name())?;
        }
        Ok(())
    }
}
