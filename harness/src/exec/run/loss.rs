//! The ways of losing a worker for which no kernel is to blame.

use std::sync::LazyLock;

use conform_reports::{CaseResult, Verdict};
use regex::Regex;

use crate::{exec::worker::Loss, system};

/// No kernel sends the signal that the system ends a process with when memory runs out.
const KILLED: &str = "its worker was killed from outside, as happens when the machine is out of memory";

/// What Rust, C++, OpenMP, ggml and the drivers of CUDA, HIP, Vulkan, SYCL and Metal say when memory is refused.
static REFUSED: LazyLock<Regex> = LazyLock::new(|| {
    let words = [
        r"memory allocation of \d+ bytes failed",
        "failed to spawn thread",
        "std::bad_alloc",
        "Thread creation failed",
        "mem_buffer != NULL",
        "(failed to|cannot|can't) allocate",
        "insufficient memory",
        "out.?of.?(device.?|host.?)?memory",
    ];
    Regex::new(&format!("(?i){}", words.join("|"))).expect("valid")
});

/// Why a case is skipped, if what its worker last printed says that memory ran out.
pub(super) fn out_of_memory(stderr: &str) -> Option<String> {
    // ggml carries on without pinned memory or a reordered copy, so those explain no death.
    let is_harmless = |line: &str| line.contains("pinned memory") || line.contains("skipping reorder");
    let line = stderr.lines().find(|line| REFUSED.is_match(line) && !is_harmless(line))?;
    Some(format!("its worker ran out of memory: {}", line.trim()))
}

/// Why a case is skipped, if its worker died of something other than a kernel.
pub(super) fn excuse(cause: &str, stderr: &str) -> Option<String> {
    out_of_memory(stderr).or((cause == system::KILLED).then(|| KILLED.to_owned()))
}

/// Whether a case's worker was killed from outside, which need not happen again.
pub(super) fn was_killed(result: &CaseResult) -> bool {
    result.verdict == Verdict::Skipped && result.detail.as_deref() == Some(KILLED)
}

/// Why a case on an RPC server is skipped. A client cannot tell a kernel's crash or hang from a broken network or a
/// stopped server. And it never asks which ops the server takes, so the server may have died of one that it does not.
pub(super) fn of_server(server: &str, loss: &Loss) -> Option<String> {
    let what = match loss {
        Loss::Died { how, stderr, .. } => stderr.lines().last().unwrap_or(how).to_owned(),
        Loss::Hung { after, .. } | Loss::StillCompiling { after } => format!("no answer within {after:.0?}"),
        Loss::Interrupted | Loss::OutOfTime => return None,
    };
    Some(format!("the RPC server {server} was lost during this case, and only its own log can say why: {what}"))
}

#[cfg(test)]
mod tests {
    use super::out_of_memory;

    #[test]
    fn a_refusal_of_memory_is_told_from_an_assert() {
        for (stderr, is_refusal) in [
            ("memory allocation of 1073741824 bytes failed", true),
            ("terminate called after throwing an instance of 'std::bad_alloc'", true),
            ("ggml.c:1644: GGML_ASSERT(ctx->mem_buffer != NULL) failed", true),
            ("ggml_malloc: failed to allocate 512.00 MB\nggml.c:414: fatal error", true),
            ("CUDA error: out of memory\n  current device: 0", true),
            ("what():  vk::Device::allocateMemory: ErrorOutOfDeviceMemory", true),
            ("level_zero backend failed with error: 39 (UR_RESULT_ERROR_OUT_OF_DEVICE_MEMORY)", true),
            ("CUDA error: an illegal memory access was encountered", false),
            ("WARNING: failed to allocate 16.00 MB of pinned memory\nGGML_ASSERT(ne00 % 32 == 0) failed", false),
        ] {
            assert_eq!(out_of_memory(stderr).is_some(), is_refusal, "{stderr}");
        }
    }
}
