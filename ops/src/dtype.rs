//! Tensor element types, under ggml's names.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::UnknownName;

macro_rules! types {
    (weights { $($weight:ident $name:literal $len:literal $bytes:literal,)* }) => {
        /// The type of a tensor's elements. Quantized types pack a block of elements into a fixed number of bytes.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
        #[allow(missing_docs, non_camel_case_types, reason = "the variants are ggml's type names")]
        #[non_exhaustive]
        pub enum DType {
            $($weight,)*
            I32,
            I64,
            Foreign(Foreign),
        }

        impl DType {
            /// Every type that weights can have and that we can decode.
            pub const WEIGHTS: [DType; 28] = [$(DType::$weight),*];

            /// ggml's name for the type.
            pub fn name(&self) -> &str {
                match self {
                    $(DType::$weight => $name,)*
                    DType::I32 => "i32",
                    DType::I64 => "i64",
                    DType::Foreign(foreign) => foreign.name(),
                }
            }

            /// Elements and bytes in one block.
            #[inline]
            fn block(self) -> (usize, usize) {
                match self {
                    $(DType::$weight => ($len, $bytes),)*
                    DType::I32 => (1, 4),
                    DType::I64 => (1, 8),
                    DType::Foreign(foreign) => (foreign.block_len.into(), foreign.block_bytes.into()),
                }
            }
        }
    };
}

// The name, and the elements and bytes in a block.
types! {
    weights {
        F32 "f32" 1 4,
        F16 "f16" 1 2,
        BF16 "bf16" 1 2,
        Q4_0 "q4_0" 32 18,
        Q4_1 "q4_1" 32 20,
        Q5_0 "q5_0" 32 22,
        Q5_1 "q5_1" 32 24,
        Q8_0 "q8_0" 32 34,
        Q2_K "q2_K" 256 84,
        Q3_K "q3_K" 256 110,
        Q4_K "q4_K" 256 144,
        Q5_K "q5_K" 256 176,
        Q6_K "q6_K" 256 210,
        IQ1_S "iq1_s" 256 50,
        IQ1_M "iq1_m" 256 56,
        IQ2_XXS "iq2_xxs" 256 66,
        IQ2_XS "iq2_xs" 256 74,
        IQ2_S "iq2_s" 256 82,
        IQ3_XXS "iq3_xxs" 256 98,
        IQ3_S "iq3_s" 256 110,
        IQ4_NL "iq4_nl" 32 18,
        IQ4_XS "iq4_xs" 256 136,
        TQ1_0 "tq1_0" 256 54,
        TQ2_0 "tq2_0" 256 66,
        MXFP4 "mxfp4" 32 17,
        NVFP4 "nvfp4" 64 36,
        Q1_0 "q1_0" 128 18,
        Q2_0 "q2_0" 64 18,
    }
}

/// A quantized type that a loaded library has and we do not know, such as a fork's. Only that library can encode and
/// decode it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Foreign {
    /// Padded with zeros. It is held in place so that types stay `Copy`.
    name: [u8; 26],
    id: u16,
    block_len: u16,
    block_bytes: u16,
}

impl Foreign {
    /// `None` if the name could not stand in a case id or is that of a type we know, or the sizes are not a block's.
    pub fn new(name: &str, id: u16, block_len: usize, block_bytes: usize) -> Option<Foreign> {
        let is_word = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        let mut padded = [0; 26];
        padded.get_mut(..name.len())?.copy_from_slice(name.as_bytes());
        let (block_len, block_bytes) = (block_len.try_into().ok()?, block_bytes.try_into().ok()?);
        let is_new = is_word && name.parse::<DType>().is_err() && block_len > 1 && block_bytes > 0;
        is_new.then_some(Foreign { name: padded, id, block_len, block_bytes })
    }

    /// The library's number for the type.
    pub fn id(&self) -> u16 {
        self.id
    }

    fn name(&self) -> &str {
        str::from_utf8(&self.name).unwrap_or_default().trim_end_matches('\0')
    }
}

impl DType {
    /// The types that llama.cpp offers for the KV cache.
    pub const CACHE: [DType; 9] = [
        DType::F32,
        DType::F16,
        DType::BF16,
        DType::Q8_0,
        DType::Q4_0,
        DType::Q4_1,
        DType::Q5_0,
        DType::Q5_1,
        DType::IQ4_NL,
    ];

    /// The weight type with this name, in any letter case: one that we know, or one of a loaded library's own.
    pub fn parse(name: &str, foreign: &[DType]) -> Result<DType, UnknownName> {
        let all = || Self::WEIGHTS.iter().chain(foreign);
        let found = all().find(|dtype| dtype.name().eq_ignore_ascii_case(name));
        found.copied().ok_or_else(|| UnknownName::new("type", name, all()))
    }

    /// Elements in one block: 1 for floats and integers.
    #[inline]
    pub fn block_len(self) -> usize {
        self.block().0
    }

    /// Bytes in one block.
    #[inline]
    pub fn block_bytes(self) -> usize {
        self.block().1
    }

    /// Bytes in a row of `len` elements, which must be whole blocks.
    pub fn row_bytes(self, len: usize) -> usize {
        len / self.block_len() * self.block_bytes()
    }

    /// Whether elements come in blocks that share a scale.
    #[inline]
    pub fn is_quantized(self) -> bool {
        self.block_len() > 1
    }

    /// Whether the codes are 4-bit floats, which hardware may multiply with 4-bit activations.
    pub fn is_fp4(self) -> bool {
        matches!(self, DType::MXFP4 | DType::NVFP4)
    }

    /// Whether only a loaded library knows the type.
    pub fn is_foreign(self) -> bool {
        matches!(self, DType::Foreign(_))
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
        DType::parse(name, &[])
    }
}
