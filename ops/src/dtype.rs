//! Tensor element types, under ggml's names.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::UnknownName;

/// The type of a tensor's elements. Quantized types pack a block of elements into a fixed number of bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[allow(missing_docs, non_camel_case_types, reason = "the variants are ggml's type names")]
pub enum DType {
    F32,
    F16,
    BF16,
    Q4_0,
    Q4_1,
    Q5_0,
    Q5_1,
    Q8_0,
    Q2_K,
    Q3_K,
    Q4_K,
    Q5_K,
    Q6_K,
    IQ1_S,
    IQ1_M,
    IQ2_XXS,
    IQ2_XS,
    IQ2_S,
    IQ3_XXS,
    IQ3_S,
    IQ4_NL,
    IQ4_XS,
    TQ1_0,
    TQ2_0,
    MXFP4,
    NVFP4,
    Q1_0,
    Q2_0,
}

/// Type, name, elements in a block, bytes in a block; in the order of the enum.
const TABLE: [(DType, &str, usize, usize); 28] = [
    (DType::F32, "f32", 1, 4),
    (DType::F16, "f16", 1, 2),
    (DType::BF16, "bf16", 1, 2),
    (DType::Q4_0, "q4_0", 32, 18),
    (DType::Q4_1, "q4_1", 32, 20),
    (DType::Q5_0, "q5_0", 32, 22),
    (DType::Q5_1, "q5_1", 32, 24),
    (DType::Q8_0, "q8_0", 32, 34),
    (DType::Q2_K, "q2_K", 256, 84),
    (DType::Q3_K, "q3_K", 256, 110),
    (DType::Q4_K, "q4_K", 256, 144),
    (DType::Q5_K, "q5_K", 256, 176),
    (DType::Q6_K, "q6_K", 256, 210),
    (DType::IQ1_S, "iq1_s", 256, 50),
    (DType::IQ1_M, "iq1_m", 256, 56),
    (DType::IQ2_XXS, "iq2_xxs", 256, 66),
    (DType::IQ2_XS, "iq2_xs", 256, 74),
    (DType::IQ2_S, "iq2_s", 256, 82),
    (DType::IQ3_XXS, "iq3_xxs", 256, 98),
    (DType::IQ3_S, "iq3_s", 256, 110),
    (DType::IQ4_NL, "iq4_nl", 32, 18),
    (DType::IQ4_XS, "iq4_xs", 256, 136),
    (DType::TQ1_0, "tq1_0", 256, 54),
    (DType::TQ2_0, "tq2_0", 256, 66),
    (DType::MXFP4, "mxfp4", 32, 17),
    (DType::NVFP4, "nvfp4", 64, 36),
    (DType::Q1_0, "q1_0", 128, 18),
    (DType::Q2_0, "q2_0", 64, 18),
];

impl DType {
    /// Every type that weights can have.
    pub const WEIGHTS: [DType; 28] = {
        let mut all = [DType::F32; 28];
        let mut index = 0;
        while index < all.len() {
            all[index] = TABLE[index].0;
            index += 1;
        }
        all
    };

    /// ggml's name for the type.
    pub fn name(self) -> &'static str {
        TABLE[self as usize].1
    }

    /// Elements in one block: 1 for floats.
    pub fn block_len(self) -> usize {
        TABLE[self as usize].2
    }

    /// Bytes in one block.
    pub fn block_bytes(self) -> usize {
        TABLE[self as usize].3
    }

    /// Bytes in a row of `len` elements, which must be whole blocks.
    pub fn row_bytes(self, len: usize) -> usize {
        len / self.block_len() * self.block_bytes()
    }

    /// Whether elements come in blocks that share a scale.
    pub fn is_quantized(self) -> bool {
        self.block_len() > 1
    }

    /// Whether the codes are 4-bit floats, which hardware may multiply with 4-bit activations.
    pub fn is_fp4(self) -> bool {
        matches!(self, DType::MXFP4 | DType::NVFP4)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for DType {
    type Err = UnknownName;

    fn from_str(name: &str) -> Result<Self, UnknownName> {
        let found = Self::WEIGHTS.into_iter().find(|dtype| dtype.name().eq_ignore_ascii_case(name));
        found.ok_or_else(|| UnknownName::new("type", name, Self::WEIGHTS))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn table_follows_the_enum() {
        for (index, row) in TABLE.iter().enumerate() {
            assert_eq!(row.0 as usize, index);
            assert_eq!(format!("{:?}", row.0), row.1.to_uppercase());
        }
    }
}
