//! A case: an op and a value for each of its keys, written `op/key=value,key=value`.
//!
//! Cases are key-value lists rather than one struct for each op, so that parsing, printing, filtering and
//! varying a key are written once. Each op's module offers a typed view of its cases.

use std::{fmt, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{
    CaseError, Cost, DType, Input, Key, Keys, Layout, Op, Problem, Role, Value, data::Rng, error::require,
    graph::Original,
};

/// Inputs and outputs of one case may not exceed this many bytes. Beyond it no runner could hold them.
const MAX_BYTES: f64 = (1u64 << 40) as f64;

/// One test of one op. Every `Case` is well formed and obeys its op's shape rules.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "Stored")]
pub struct Case {
    op: Op,
    values: Vec<Value>,
    /// Present if the data is a real model's: the bits of the parameters that no key can state.
    recorded: Option<Vec<(String, u32)>>,
    /// The node that it was recorded from, exactly as that build had it.
    pub(crate) original: Option<Arc<Original>>,
    /// Whether its problem has that node's own tensors.
    pub(crate) is_raw: bool,
}

/// A case as it was serialized, perhaps before its op gained keys.
#[derive(Deserialize)]
struct Stored {
    op: Op,
    values: Vec<Value>,
    recorded: Option<Vec<(String, u32)>>,
    #[serde(default)]
    original: Option<Arc<Original>>,
    #[serde(default)]
    is_raw: bool,
}

impl From<Stored> for Case {
    fn from(Stored { op, mut values, recorded, original, is_raw }: Stored) -> Case {
        values.extend(op.keys().iter().skip(values.len()).map(Key::default));
        Case { op, values, recorded, original, is_raw }
    }
}

impl Op {
    /// The case that has these values, and the defaults of the other keys.
    #[doc(hidden)]
    pub fn case(self, keys: &Keys) -> Result<Case, CaseError> {
        Case::unchecked(self, self.keys().iter().map(Key::default).collect()).changed(keys)
    }
}

impl Case {
    fn unchecked(op: Op, values: Vec<Value>) -> Case {
        Case { op, values, recorded: None, original: None, is_raw: false }
    }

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
        self.changed(&Keys::default().with(self.op.key(key)?.name(), value))
    }

    /// The same for several keys at once, and for a recorded case too: that can be cut down, laid out anew and scaled.
    #[doc(hidden)]
    pub fn varied(&self, keys: &Keys) -> Result<Case, CaseError> {
        for (name, _) in keys.iter().filter(|_| self.is_recorded()) {
            let role = self.op.key(name)?.role();
            let is_free = role.is_extent() || role == Role::View || *name == "mag";
            require(is_free, || format!("{name} of a recorded case cannot be changed"))?;
        }
        Ok(Case { original: None, ..self.changed(keys)? })
    }

    fn changed(&self, keys: &Keys) -> Result<Case, CaseError> {
        let mut changed = self.clone();
        for (name, value) in keys.iter() {
            let index = self.op.key_index(name)?;
            changed.values[index] = self.op.keys()[index].accept(value)?;
        }
        changed.checked()
    }

    /// The same keys, on generated data.
    #[doc(hidden)]
    pub fn generated(&self) -> Case {
        Case::unchecked(self.op, self.values.clone())
    }

    /// The keys that have a role, with their values.
    #[doc(hidden)]
    pub fn in_role(&self, role: Role) -> impl Iterator<Item = (&'static Key, &Value)> {
        self.values().filter(move |(key, _)| key.role() == role)
    }

    /// The keys that its operands have by name, with their values.
    fn of_operands(&self) -> impl Iterator<Item = (&'static Key, &Value)> {
        self.values().skip(self.op.spec().keys.len())
    }

    fn of_operand(&self, prefix: &str, operand: &str) -> Option<&Value> {
        self.of_operands().find(|(key, _)| key.name().strip_prefix(prefix) == Some(operand)).map(|(_, value)| value)
    }

    /// The view that an operand is given by name, if any.
    pub(crate) fn view_of(&self, operand: &str) -> Option<&str> {
        match self.of_operand("view_", operand) {
            Some(Value::Choice(view)) if view != "none" => Some(view),
            _ => None,
        }
    }

    /// The magnitude that an operand is given by name.
    pub(crate) fn magnitude_of(&self, operand: &str) -> i64 {
        if let Some(Value::Int(magnitude)) = self.of_operand("mag_", operand) { *magnitude } else { 0 }
    }

    /// Whether some operand is given a view by name.
    fn has_operand_views(&self) -> bool {
        self.op.spec().operands.iter().any(|operand| self.view_of(operand.name).is_some())
    }

    /// Whether it has an op, or a form of one, that our own kernels are not meant to have.
    #[doc(hidden)]
    pub fn is_for_ggml_alone(&self) -> bool {
        let has_later_form = self.options().any(|key| ["offset", "alpha", "limit"].contains(&key.name()));
        !self.op.is_of_every_backend() || self.has_operand_views() || has_later_form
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
        let (spec, cost) = (self.op.spec(), (self.op.spec().cost)(self));
        let viewed = spec.operands.iter().filter(|operand| self.view_of(operand.name).is_some());
        Cost { bytes: cost.bytes + viewed.map(|operand| operand.bytes(self)).sum::<f64>(), ..cost }
    }

    /// The inputs of the case under a seed.
    pub fn generate(&self, seed: u64) -> Problem {
        let mut problem = self.sketch(seed);
        problem.inputs = problem.inputs.into_iter().map(Input::made).collect();
        problem
    }

    /// The same, with inputs that may not have been made yet.
    pub(crate) fn sketch(&self, seed: u64) -> Problem {
        // The stream does not depend on the sizes, so a smaller case holds a part of a larger one's data.
        let mut problem = (self.op.spec().generate)(self, Rng::new(seed).named(self.op.name()));
        for input in &mut problem.inputs {
            if let Some(view) = self.view_of(&input.name) {
                *input = input.clone().sketched_in(Layout::view(input.layout.dtype, input.layout.shape, view));
            }
        }
        problem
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

    /// Which of its choices a key has, from 0.
    pub(crate) fn place_of(&self, key: &str) -> usize {
        let listed = self.op.key(key).map(Key::listed).unwrap_or_default();
        listed.iter().position(|choice| Some(choice) == self.get(key)).expect("a key has checked it")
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
        (self.op.spec().check)(&self)?;
        self.op.spec().operands.iter().try_for_each(|operand| operand.check(&self))?;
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
        let readings = Op::named(op.trim())?.into_iter().map(|op| op.case(&Keys::parse(op, pairs, foreign)?));
        readings.reduce(Result::or).expect("a name has an op")
    }
}

impl Keys {
    /// Reads the part of an id after its slash.
    pub fn parse(op: Op, pairs: &str, foreign: &[DType]) -> Result<Keys, CaseError> {
        let mut keys = Keys::default();
        for pair in pairs.split(',').map(str::trim).filter(|pair| !pair.is_empty()) {
            let Some((name, text)) = pair.split_once('=') else {
                let shown: String = pair.chars().take(64).collect();
                return Err(CaseError::Malformed(format!("expected key=value, found `{}`", shown.escape_debug())));
            };
            let key = op.key(name.trim())?;
            let value = key.parse(text.trim(), foreign)?;
            if keys.get(key.name()).is_some() {
                return Err(CaseError::Malformed(format!("`{}` is given twice", key.name())));
            }
            keys = keys.with(key.name(), value);
        }
        Ok(keys)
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
