//! The codebooks of the IQ types: data that defines the formats. `codebooks/README.md` gives their origin.
//!
//! Each is a flat list of entries, and each entry holds consecutive weights before their scale and signs.

use std::sync::LazyLock;

fn parse(text: &str) -> Vec<i8> {
    text.split_ascii_whitespace().map(|value| value.parse().expect("a codebook holds small integers")).collect()
}

/// 2048 entries of 8, shared by iq1_s and iq1_m.
pub static IQ1: LazyLock<Vec<i8>> = LazyLock::new(|| parse(include_str!("../codebooks/iq1.txt")));
/// 256 entries of 8.
pub static IQ2_XXS: LazyLock<Vec<i8>> = LazyLock::new(|| parse(include_str!("../codebooks/iq2_xxs.txt")));
/// 512 entries of 8.
pub static IQ2_XS: LazyLock<Vec<i8>> = LazyLock::new(|| parse(include_str!("../codebooks/iq2_xs.txt")));
/// 1024 entries of 8.
pub static IQ2_S: LazyLock<Vec<i8>> = LazyLock::new(|| parse(include_str!("../codebooks/iq2_s.txt")));
/// 256 entries of 4.
pub static IQ3_XXS: LazyLock<Vec<i8>> = LazyLock::new(|| parse(include_str!("../codebooks/iq3_xxs.txt")));
/// 512 entries of 4.
pub static IQ3_S: LazyLock<Vec<i8>> = LazyLock::new(|| parse(include_str!("../codebooks/iq3_s.txt")));
/// 16 entries of 1, shared by iq4_nl and iq4_xs.
pub static IQ4: LazyLock<Vec<i8>> = LazyLock::new(|| parse(include_str!("../codebooks/iq4.txt")));
