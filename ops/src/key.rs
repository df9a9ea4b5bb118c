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
}

/// One parameter of an op.
#[derive(Debug, Clone, Copy)]
pub struct Key {
    name: &'static str,
    help: &'static str,
    kind: Kind,
    always_printed: bool,
}

impl Key {
    /// How many threads a CPU target uses.
    pub(crate) const THREADS: Key = Key::int("threads", 0, 0, 512, "threads of a CPU target; 0 is one a core");

    pub(crate) const N: Key = Key::size("n", 1, "tokens").printed();
    pub(crate) const IN_PLACE: Key =
        Key::choice("inplace", &["no", "yes"], "ggml overwrites a copy of x with the result");
    pub(crate) const SEQS: Key = Key::size("seqs", 1, "sequences");

    /// The first profile is the default.
    pub(crate) const fn data(profiles: &'static [&'static str]) -> Key {
        Key::choice("data", profiles, "what the tensors hold").printed()
    }

    pub(crate) const fn weights(name: &'static str, default: DType, help: &'static str) -> Key {
        Key { name, help, kind: Kind::Type { default, allowed: None }, always_printed: false }
    }

    pub(crate) const fn int(name: &'static str, default: i64, min: i64, max: i64, help: &'static str) -> Key {
        Key { name, help, kind: Kind::Int { default, min, max }, always_printed: false }
    }

    pub(crate) const fn size(name: &'static str, default: i64, help: &'static str) -> Key {
        Key::int(name, default, 1, MAX_SIZE, help)
    }

    /// A power of two by which a tensor's values are multiplied.
    pub(crate) const fn magnitude(name: &'static str, help: &'static str) -> Key {
        Key::int(name, 0, -24, 24, help)
    }

    pub(crate) const fn dtype(
        name: &'static str,
        default: DType,
        allowed: &'static [DType],
        help: &'static str,
    ) -> Key {
        Key { name, help, kind: Kind::Type { default, allowed: Some(allowed) }, always_printed: false }
    }

    /// The first choice is the default.
    pub(crate) const fn choice(name: &'static str, choices: &'static [&'static str], help: &'static str) -> Key {
        Key { name, help, kind: Kind::Choice(choices), always_printed: false }
    }

    /// The first view is the default.
    pub(crate) const fn view(name: &'static str, views: &'static [&'static str], help: &'static str) -> Key {
        Key { name, help, kind: Kind::View(views), always_printed: false }
    }

    pub(crate) const fn number(name: &'static str, default: &'static str, help: &'static str) -> Key {
        Key { name, help, kind: Kind::Number(default), always_printed: false }
    }

    /// Spell the key out in every id. A key added to a released op must not be, or it would rename its cases.
    pub(crate) const fn printed(self) -> Key {
        Key { always_printed: true, ..self }
    }

    /// The key as it is written in an id.
    pub fn name(&self) -> &'static str {
        self.name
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
            Kind::Number(default) => Value::Choice(default.to_owned()),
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
        }
    }

    /// Whether every id spells the key out.
    pub fn is_always_printed(&self) -> bool {
        self.always_printed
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
            Kind::Type { allowed, .. } => match DType::parse(text, foreign)? {
                dtype if allowed.is_none_or(|allowed| allowed.contains(&dtype)) => Ok(Value::Type(dtype)),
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
