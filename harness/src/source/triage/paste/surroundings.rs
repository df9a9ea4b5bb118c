//! What a line says of the hardware and the build.

use crate::source::triage::{Flags, note, pattern};

/// The backends that a line names, by a build option, an image, a line of their log, or in words.
fn backends(line: &str) -> impl Iterator<Item = &'static str> {
    let signs = [
        ("CUDA", pattern!(r"(?i)GGML_CUDA\s*=\s*(?:on|1)|\b(?:cuda|cublas)\b|usecu(?:da|blas)(?:=\[| )")),
        ("Vulkan", pattern!(r"(?i)GGML_VULKAN\s*=\s*(?:on|1)|\bvulkan\b|ggml_vulkan:|usevulkan(?:=\[| )")),
        ("SYCL", pattern!(r"(?i)GGML_SYCL\s*=\s*(?:on|1)|\bsycl\b|(?:server|full|light)-intel|level_zero")),
        ("ROCm", pattern!(r"(?i)GGML_HIP\s*=\s*(?:on|1)|\b(?:rocm|hip|hipblas)\b")),
        ("Metal", pattern!(r"(?i)GGML_METAL\s*=\s*(?:on|1)|\bmetal\b|ggml_metal_\w+:|\bMTL\d|apple (?:silicon|m\d)")),
        ("OpenCL", pattern!(r"(?i)GGML_OPENCL\s*=\s*(?:on|1)|\bopencl\b|ggml_opencl:")),
    ];
    // HIP compiles CUDA's source, and logs under its name.
    let is_hip = signs[3].1.is_match(line) && line.contains("ggml-cuda");
    signs
        .into_iter()
        .filter(move |(name, sign)| sign.is_match(line) && !(is_hip && *name == "CUDA"))
        .map(|(name, _)| name)
}

fn cards(line: &str) -> u64 {
    let counted = pattern!(
        r"(?i)found (\d) \w+ devices|\b([2-8]) ?[x×] ?(?:rtx|gtx|rx|arc|intel|nvidia|amd|radeon|tesla|[ahbpv]\d{2,3}|\d090|gpu)"
    );
    let counts = counted.captures_iter(line).filter_map(|found| found.get(1).or(found.get(2))?.as_str().parse().ok());
    let several = pattern!(
        r"(?i)\b(two|three|four|dual|both|second|multi)[- ](?:(?:intel|nvidia|amd) )?(?:cards?|gpus?|devices|arcs?|rtx|rx|b\d0|\d090)|level_zero:(?:0,)?1|VISIBLE_DEVICES\W+\d,\d|\bDevice 1:"
    );
    let in_words =
        several.captures(line).map(|found| match &found.get(1).map_or("", |word| word.as_str()).to_lowercase()[..] {
            "three" => 3,
            "four" => 4,
            _ => 2,
        });
    counts.chain(in_words).max().unwrap_or(0)
}

pub(super) fn take(flags: &mut Flags, line: &str) {
    flags.notice_devices(line);
    let forced = pattern!(
        r"(?i)FORCE_CUBLAS(?::BOOL)?\s*(?:[=:]\s*(?:on|1|yes|true)\b|$|[^\s=:]|\s[^\s=:])|forc(?:ed?|ing)[- ]cublas"
    );
    let unforced = pattern!(r"(?i)FORCE_CUBLAS(?::BOOL)?\s*[=:]\s*(?:off|0|no|false)\b");
    flags.is_cublas_forced |= forced.is_match(line) && !unforced.is_match(line);
    backends(line).for_each(|name| note(&mut flags.backends, name));
    flags.cards = flags.cards.max(cards(line));
}

/// The kind of model that a line points to, if it is one that no preset stands for.
pub(super) fn other_kind(line: &str) -> Option<&'static str> {
    let signs = [
        (
            "an image model",
            pattern!(r"(?i)stable[-_ ]diffusion|\bsd-(?:cli|server)\b|--diffusion-model|\bsdxl\b|\bflux\.?[12]"),
        ),
        ("a speech model other than Whisper", pattern!(r"(?i)\b(?:parakeet|llama-tts|outetts|kokoro|silero)\b")),
        ("an RWKV model", pattern!(r"(?i)\brwkv")),
    ];
    signs.into_iter().find(|(_, sign)| sign.is_match(line)).map(|(kind, _)| kind)
}
