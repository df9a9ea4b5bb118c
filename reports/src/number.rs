//! JSON has no infinity and no NaN, and wrong kernels produce both.

use serde::{Deserialize, Deserializer, Serializer};

/// For errors and limits, which readers compare: anything that is not finite becomes the largest number.
pub(crate) mod saturating {
    use super::*;

    pub fn serialize<S: Serializer>(value: &f64, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(if value.is_finite() { *value } else { f64::MAX })
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
        f64::deserialize(deserializer).map(|value| if value == f64::MAX { f64::INFINITY } else { value })
    }
}

/// For a kernel's values, which readers look at: the strings `NaN`, `inf` and `-inf`.
pub(crate) mod spelled {
    use super::*;

    #[derive(Deserialize)]
    #[cfg_attr(test, derive(schemars::JsonSchema), schemars(rename = "NumberOrWord"))]
    #[serde(untagged)]
    pub enum Written {
        Number(f64),
        Text(String),
    }

    pub fn serialize<S: Serializer>(value: &f64, serializer: S) -> Result<S::Ok, S::Error> {
        if value.is_finite() { serializer.serialize_f64(*value) } else { serializer.collect_str(value) }
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
        match Written::deserialize(deserializer)? {
            Written::Number(value) => Ok(value),
            Written::Text(text) => text.parse().map_err(serde::de::Error::custom),
        }
    }
}
