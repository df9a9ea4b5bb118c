//! The keys of a case id and their values.

use std::{fmt, ops::RangeInclusive};

use serde::{Deserialize, Serialize};

use crate::{CaseError, DType, UnknownName, view::View};

/// No dimension may exceed this: kernels index rows with 32-bit integers.
const MAX_SIZE: i64 = i32::MAX as i64;

/// The value of one key.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Value {
    /// A size, a count or an exponent.
    Int(i64),
    /// A tensor type.
    Type(DType),
    /// One of the key's named choices.
    Choice(String),
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Value::Int(value) => value.fmt(f),
            Value::Type(dtype) => dtype.fmt(f),
            Value::Choice(name) => name.fmt(f),
        }
    }
}

/// What a key stands for. Suites, the shrinker and samplers go by this, and not by its name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// How many tokens there are: the size at which backends change kernels.
    Tokens,
    /// The rows that each token has or meets.
    Rows,
    /// The length of a row.
    Depth,
    /// The length of a context.
    Context,
    /// Heads, sequences and other matrices that are computed alike.
    Batch,
    /// The size of an operand that is repeated to the size that this other key gives. 0 is that size.
    Broadcast(&'static str),
    /// A power of two on an operand's values.
    Magnitude,
    /// How an operand lies in memory.
    View,
    /// A tensor's type.
    Type,
    /// Anything else, such as a parameter, or a count that indices depend on.
    Other,
}

impl Role {
    /// Whether it is a size that leaves a valid problem when its tensors are cut down along it.
    pub fn is_extent(self) -> bool {
        matches!(self, Role::Tokens | Role::Rows | Role::Depth | Role::Context | Role::Batch)
    }
}

#[derive(Debug, Clone, Copy)]
enum Kind {
    Int {
        default: i64,
        min: i64,
        max: i64,
    },
    /// `None` allows any type of weights, a loaded library's own included.
    Type {
        default: DType,
        allowed: Option<&'static [DType]>,
    },
    Choice(&'static [&'static str]),
    /// One of these names, or a view that is spelt out.
    View(&'static [&'static str]),
    /// Not negative. It is kept as text, in one spelling.
    Number(&'static str),
    /// The same for any f32 but NaN.
    Real(&'static str),
}

/// One parameter of an op.
#[derive(Debug, Clone, Copy)]
pub struct Key {
    name: &'static str,
    help: &'static str,
    kind: Kind,
    role: Role,
    always_printed: bool,
}

impl Key {
    /// How many threads a CPU target uses.
    pub(crate) const THREADS: Key = Key::int("threads", 0, 0, 512, "threads of a CPU target; 0 is one a core");

    pub(crate) const N: Key = Key::size("n", 1, "tokens").with_role(Role::Tokens).printed();
    pub(crate) const IN_PLACE: Key =
        Key::choice("inplace", &["no", "yes"], "ggml overwrites a copy of x with the result");
    pub(crate) const SEQS: Key = Key::size("seqs", 1, "sequences").with_role(Role::Batch);

    const fn new(name: &'static str, help: &'static str, kind: Kind) -> Key {
        Key { name, help, kind, role: Role::Other, always_printed: false }
    }

    /// The first profile is the default.
    pub(crate) const fn data(profiles: &'static [&'static str]) -> Key {
        Key::choice("data", profiles, "what the tensors hold").printed()
    }

    pub(crate) const fn weights(name: &'static str, default: DType, help: &'static str) -> Key {
        Key::new(name, help, Kind::Type { default, allowed: None }).with_role(Role::Type)
    }

    pub(crate) const fn int(name: &'static str, default: i64, min: i64, max: i64, help: &'static str) -> Key {
        Key::new(name, help, Kind::Int { default, min, max })
    }

    pub(crate) const fn size(name: &'static str, default: i64, help: &'static str) -> Key {
        Key::int(name, default, 1, MAX_SIZE, help)
    }

    /// A power of two by which a tensor's values are multiplied.
    pub(crate) const fn magnitude(name: &'static str, help: &'static str) -> Key {
        Key::int(name, 0, -24, 24, help).with_role(Role::Magnitude)
    }

    pub(crate) const fn dtype(
        name: &'static str,
        default: DType,
        allowed: &'static [DType],
        help: &'static str,
    ) -> Key {
        Key::new(name, help, Kind::Type { default, allowed: Some(allowed) }).with_role(Role::Type)
    }

    /// The first choice is the default.
    pub(crate) const fn choice(name: &'static str, choices: &'static [&'static str], help: &'static str) -> Key {
        Key::new(name, help, Kind::Choice(choices))
    }

    /// The first view is the default.
    pub(crate) const fn view(name: &'static str, views: &'static [&'static str], help: &'static str) -> Key {
        Key::new(name, help, Kind::View(views)).with_role(Role::View)
    }

    pub(crate) const fn number(name: &'static str, default: &'static str, help: &'static str) -> Key {
        Key::new(name, help, Kind::Number(default))
    }

    pub(crate) const fn real(name: &'static str, default: &'static str, help: &'static str) -> Key {
        Key::new(name, help, Kind::Real(default))
    }

    /// A number from 0 up, such as a size whose 0 stands for another key's.
    pub(crate) const fn count(name: &'static str, default: i64, help: &'static str) -> Key {
        Key::int(name, default, 0, MAX_SIZE, help)
    }

    pub(crate) const fn with_role(self, role: Role) -> Key {
        Key { role, ..self }
    }

    /// Spell the key out in every id. A key added to a released op must not be, or it would rename its cases.
    pub(crate) const fn printed(self) -> Key {
        Key { always_printed: true, ..self }
    }

    /// The key as it is written in an id.
    pub fn name(&self) -> &'static str {
        self.name
    }

    #[doc(hidden)]
    pub fn role(&self) -> Role {
        self.role
    }

    /// The values that it lists: its choices, its types or its named views.
    #[doc(hidden)]
    pub fn listed(&self) -> Vec<Value> {
        match self.kind {
            Kind::Choice(names) | Kind::View(names) => {
                names.iter().map(|name| Value::Choice((*name).to_owned())).collect()
            }
            Kind::Type { allowed, .. } => allowed.unwrap_or(&DType::WEIGHTS).iter().copied().map(Value::Type).collect(),
            Kind::Int { .. } | Kind::Number(_) | Kind::Real(_) => Vec::new(),
        }
    }

    #[doc(hidden)]
    pub fn is_real(&self) -> bool {
        matches!(self.kind, Kind::Number(_) | Kind::Real(_))
    }

    /// What the key means, in a few words.
    pub fn help(&self) -> &'static str {
        self.help
    }

    /// The value that the key has when an id leaves it out.
    pub fn default(&self) -> Value {
        match self.kind {
            Kind::Int { default, .. } => Value::Int(default),
            Kind::Type { default, .. } => Value::Type(default),
            Kind::Choice(choices) | Kind::View(choices) => Value::Choice(choices[0].to_owned()),
            Kind::Number(default) | Kind::Real(default) => Value::Choice(default.to_owned()),
        }
    }

    /// The values that the key accepts, if they are integers.
    pub fn range(&self) -> Option<RangeInclusive<i64>> {
        if let Kind::Int { min, max, .. } = self.kind { Some(min..=max) } else { None }
    }

    /// The values that the key accepts, for a reader.
    pub fn accepts(&self) -> String {
        match self.kind {
            Kind::Int { min, max: MAX_SIZE, .. } => format!("{min} or more"),
            Kind::Int { min, max, .. } => format!("{min} to {max}"),
            Kind::Type { allowed: Some(allowed), .. } if allowed != DType::WEIGHTS => {
                allowed.iter().map(DType::name).collect::<Vec<_>>().join(", ")
            }
            Kind::Type { .. } => "any type".to_owned(),
            Kind::Choice(choices) => choices.join(", "),
            Kind::View(views) => format!("{}, or spelt out", views.join(", ")),
            Kind::Number(_) => "a number".to_owned(),
            Kind::Real(_) => "any number".to_owned(),
        }
    }

    /// Whether every id spells the key out.
    pub fn is_always_printed(&self) -> bool {
        self.always_printed
    }

    /// A value as the key holds it, unless the key refuses it.
    pub(crate) fn accept(&self, value: &Value) -> Result<Value, CaseError> {
        match (self.kind, value) {
            (Kind::Int { min, max, .. }, Value::Int(int)) if (min..=max).contains(int) => Ok(value.clone()),
            (_, Value::Type(dtype)) => self.parse(dtype.name(), &[*dtype]),
            _ => self.parse(&value.to_string(), &[]),
        }
    }

    /// Reads a value of the key, which may be one of the types in `foreign`.
    pub fn parse(&self, text: &str, foreign: &[DType]) -> Result<Value, CaseError> {
        let refuse = |rule: String| {
            let shown: String = text.chars().take(64).collect();
            CaseError::Malformed(format!("`{}` must be {rule}, not `{}`", self.name, shown.escape_debug()))
        };
        match self.kind {
            Kind::Int { min, max, .. } => match text.parse() {
                Ok(value) if (min..=max).contains(&value) => Ok(Value::Int(value)),
                _ => Err(refuse(format!("a whole number from {min} to {max}"))),
            },
            Kind::Type { allowed, .. } => match DType::parse(text, &[foreign, &integers(allowed)].concat())? {
                dtype
                    if allowed.map_or(dtype.is_foreign() || DType::WEIGHTS.contains(&dtype), |allowed| {
                        allowed.contains(&dtype)
                    }) =>
                {
                    Ok(Value::Type(dtype))
                }
                dtype if dtype.is_foreign() => Err(refuse("a type that we can decode".to_owned())),
                _ => Err(refuse(format!("one of {}", self.accepts()))),
            },
            Kind::Number(_) => match text.parse::<f32>() {
                Ok(number) if number == 0.0 || (0.1 + f32::EPSILON..1e6).contains(&number) => {
                    Ok(Value::Choice(number.abs().to_string()))
                }
                Ok(number) if (1e-15..1.0).contains(&number) => Ok(Value::Choice(format!("{number:e}"))),
                _ => Err(refuse("0, or a number from 1e-15 to 1e6".to_owned())),
            },
            Kind::Real(_) => match text.parse::<f32>() {
                Ok(number) if number == 0.0 || (1e-3..1e6).contains(&number.abs()) => {
                    Ok(Value::Choice(number.to_string()))
                }
                Ok(number) if !number.is_nan() => Ok(Value::Choice(format!("{number:e}"))),
                _ => Err(refuse("a number".to_owned())),
            },
            Kind::Choice(choices) | Kind::View(choices) => {
                let named =
                    choices.iter().find(|choice| choice.eq_ignore_ascii_case(text)).map(|choice| (*choice).to_owned());
                let spelt =
                    || View::parse(text).filter(|_| matches!(self.kind, Kind::View(_))).map(|view| view.to_string());
                let unknown = || UnknownName::new(format!("`{}` value", self.name), text, choices).into();
                named.or_else(spelt).map(Value::Choice).ok_or_else(unknown)
            }
        }
    }
}

/// Those of some types that are no types of weights, and so have a name only where a key allows them.
fn integers(allowed: Option<&[DType]>) -> Vec<DType> {
    [DType::I32, DType::I64]
        .into_iter()
        .filter(|dtype| allowed.is_some_and(|allowed| allowed.contains(dtype)))
        .collect()
}
