//! What ggml promises in some versions and not in others. The reference knows no versions, so such parts of an answer
//! are set aside before it is judged.

use std::ops::Range;

use conform_backends::{Family, Target};
use conform_ops::{Case, Op, gdn};

/// The numbers of a ggml version, such as `0.25.3` or `1.1.0-dev`. One that is not given is older than any.
pub(crate) struct Version(Vec<u32>);

impl Version {
    pub fn of(text: &str) -> Version {
        Version(text.split(['.', '-', ' ']).map_while(|part| part.parse().ok()).collect())
    }

    pub fn is_at_least(&self, version: [u32; 3]) -> bool {
        self.0.iter().copied().chain([0; 3]).take(3).ge(version)
    }
}

/// How many of the newest snapshots DeltaNet must write. Since ggml 1.0 that is only the final state, once there are more
/// tokens than slots.
pub(crate) fn guaranteed_snapshots(version: &Version, tokens: usize, slots: usize) -> usize {
    if version.is_at_least([1, 0, 0]) && tokens > slots { slots.min(1) } else { slots }
}

/// The values of a case's output that may hold anything on a target, if there are some.
pub(crate) fn unpromised(target: &Target, case: &Case) -> Option<Range<usize>> {
    if case.op() != Op::Gdn || target.family() != Family::Ggml {
        return None;
    }
    let (version, params) = (Version::of(target.driver.strip_prefix("ggml ")?), gdn::Params::of(case));
    let end_of = |snapshots: usize| params.state_start() + snapshots * params.d * params.d * params.heads * params.seqs;
    let guaranteed = guaranteed_snapshots(&version, params.n, params.snapshots);
    (guaranteed < params.snapshots).then(|| end_of(guaranteed)..end_of(params.snapshots))
}
