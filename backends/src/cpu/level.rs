//! The SIMD levels, and which of them this processor has.

use serde::{Deserialize, Serialize};

use super::{Kernels, simd};

/// A set of vector instructions.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Level {
    Avx512Vnni,
    Avx512,
    Avx2,
    Neon,
    Portable,
}

impl Level {
    /// The best first.
    pub(super) const ALL: [Level; 5] = [Level::Avx512Vnni, Level::Avx512, Level::Avx2, Level::Neon, Level::Portable];

    pub(super) fn name(self) -> &'static str {
        match self {
            Level::Avx512Vnni => "avx512-vnni",
            Level::Avx512 => "avx512",
            Level::Avx2 => "avx2",
            Level::Neon => "neon",
            Level::Portable => "portable",
        }
    }

    /// The loops for this level, if the processor can run them.
    pub(super) fn kernels(self) -> Option<Box<dyn Kernels>> {
        Some(match self {
            #[cfg(target_arch = "x86_64")]
            Level::Avx512Vnni => Box::new(simd::avx512::Avx512::<true>::detect()?),
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => Box::new(simd::avx512::Avx512::<false>::detect()?),
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => Box::new(simd::avx2::Avx2::detect()?),
            #[cfg(target_arch = "aarch64")]
            Level::Neon => Box::new(simd::neon::Neon::detect()?),
            Level::Portable => Box::new(simd::portable::Portable),
            _ => return None,
        })
    }
}
