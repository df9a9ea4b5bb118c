//! Values for some keys of a case, from which a program makes one with no id in between.

use crate::{DType, Value, View};

/// Something that a key can be set to.
pub trait Setting {
    /// As a key holds it.
    fn value(&self) -> Value;
}

macro_rules! integers {
    ($($integer:ty),*) => {$(
        impl Setting for $integer {
            fn value(&self) -> Value {
                // No key takes the largest, so one that is larger is refused too.
                Value::Int(i64::try_from(*self).unwrap_or(i64::MAX))
            }
        }
    )*};
}
integers!(i32, u32, u64, usize);

macro_rules! choices {
    ($($choice:ty),*) => {$(
        impl Setting for $choice {
            fn value(&self) -> Value {
                Value::Choice(self.to_string())
            }
        }
    )*};
}
choices!(str, String, f32, f64, View);

impl Setting for i64 {
    fn value(&self) -> Value {
        Value::Int(*self)
    }
}

impl Setting for bool {
    fn value(&self) -> Value {
        if *self { "yes".value() } else { "no".value() }
    }
}

impl Setting for DType {
    fn value(&self) -> Value {
        Value::Type(*self)
    }
}

impl Setting for Value {
    fn value(&self) -> Value {
        self.clone()
    }
}

impl<T: Setting + ?Sized> Setting for &T {
    fn value(&self) -> Value {
        T::value(self)
    }
}

/// Keys with their values. A later value of a key takes the place of an earlier one.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Keys(Vec<(&'static str, Value)>);

impl Keys {
    /// With one more.
    pub fn with(mut self, key: &'static str, value: impl Setting) -> Keys {
        self.0.push((key, value.value()));
        self
    }

    /// With all of some others.
    pub fn and(mut self, others: &Keys) -> Keys {
        self.0.extend_from_slice(&others.0);
        self
    }

    /// The value that a key has been given.
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.iter().rev().find(|(name, _)| *name == key).map(|(_, value)| value)
    }

    pub(crate) fn iter(&self) -> impl DoubleEndedIterator<Item = &(&'static str, Value)> {
        self.0.iter()
    }
}

/// Makes [`Keys`] as a struct is written: `keys![r#type = dtype, m = 16, n, ..others]`.
#[doc(hidden)]
#[macro_export]
macro_rules! keys {
    (@add $keys:expr;) => { $keys };
    (@add $keys:expr; ..$others:expr $(, $($rest:tt)*)?) => {
        $crate::keys!(@add $keys.and(&$others); $($($rest)*)?)
    };
    (@add $keys:expr; $key:ident = $value:expr $(, $($rest:tt)*)?) => {
        $crate::keys!(@add $keys.with(stringify!($key).trim_start_matches("r#"), &$value); $($($rest)*)?)
    };
    (@add $keys:expr; $key:ident $(, $($rest:tt)*)?) => {
        $crate::keys!(@add $keys.with(stringify!($key), &$key); $($($rest)*)?)
    };
    ($($items:tt)*) => { $crate::keys!(@add $crate::Keys::default(); $($items)*) };
}

/// The item at `index`, counting round and round. Lists of coprime lengths meet in every combination this way.
pub(crate) fn cycle<T: Clone>(items: &[T], index: usize) -> T {
    items[index % items.len()].clone()
}
