//! What `gdn` and `ssm_scan` share: snapshots of the state, and running in parts.

use std::ops::Range;

use crate::{Case, CaseError, Key, data::pow2, suite::cycle};

pub(super) const SNAPSHOTS: Key =
    Key::int("snapshots", 1, 1, 64, "states to return: the final one, and those of the tokens before it");
pub(super) const PARTS: Key =
    Key::int("parts", 1, 1, 8, "scans that the tokens are divided among, each starting from the state of the last");

const DECAYS: &[&str] = &["mixed", "slow", "fast", "none"];
const DECAY_HELP: &str = "slow forgets over thousands of tokens, fast within two";
/// Mamba's step is never zero, so it always decays.
pub(super) const DECAY: Key = Key::choice("decay", DECAYS.split_at(3).0, DECAY_HELP);
pub(super) const DECAY_OR_NONE: Key = Key::choice("decay", DECAYS, DECAY_HELP);

/// About how fast a head forgets.
pub(super) fn rate(case: &Case, head: usize) -> f64 {
    let exponents = match case.choice("decay") {
        "slow" => [-11, -10, -9],
        "fast" => [0, 1, 3],
        _ => [-9, -4, 0],
    };
    pow2(cycle(&exponents, head))
}

pub(super) fn check(case: &Case) -> Result<(), CaseError> {
    match case.sizes(["parts", "n", "snapshots"]) {
        [parts, n, _] if parts > n => {
            Err(CaseError::Impossible(format!("parts must be at most n ({n}), and {parts} is not")))
        }
        [parts, _, snapshots] if parts > 1 && snapshots > 1 => {
            Err(CaseError::Impossible("a scan in parts has only one snapshot".to_owned()))
        }
        _ => Ok(()),
    }
}

/// The tokens of each part of a scan's case. The last part is a single token, as when decoding follows a prompt.
pub fn parts(case: &Case) -> Vec<Range<usize>> {
    let [parts, n] = case.sizes(["parts", "n"]);
    let start = |part: usize| if part == parts { n } else { part * (n - 1) / (parts - 1).max(1) };
    (0..parts).map(|part| start(part)..start(part + 1)).collect()
}
