//! What `gdn` and `ssm_scan` share: heads are scanned one by one, and their results are interleaved.

use rayon::prelude::*;

use crate::{judge::Limits, precision::Bounded};

/// A value with its f32 limit, and what f16 intermediates or a native `exp` would add to that.
pub(super) type Value = (Bounded, f64);

/// One head of one sequence, after its last token.
pub(super) struct Head {
    /// Token after token.
    pub out: Vec<Value>,
    /// The states after the last few tokens, oldest first.
    pub states: Vec<Vec<Value>>,
}

/// The sizes of a scan. A head has `channels` outputs for each token, and a state row of `d` for each of those.
#[derive(Clone, Copy)]
pub(super) struct Sizes {
    pub d: usize,
    pub channels: usize,
    pub heads: usize,
    pub n: usize,
    pub seqs: usize,
    pub snapshots: usize,
}

/// Scans each head of each sequence. Gives the limits of the output and then of each snapshot, newest first.
pub(super) fn run(sizes: Sizes, allow_f16: bool, scan: impl Fn(usize, usize) -> Head + Sync) -> Vec<Limits> {
    let Sizes { d, channels, heads, n, seqs, snapshots } = sizes;
    let scanned: Vec<Head> = (0..seqs * heads).into_par_iter().map(|at| scan(at / heads, at % heads)).collect();
    let limits = |name, shape, axes, values: Vec<Value>| {
        let in_f16 = allow_f16.then(|| values.iter().map(|value| value.1).collect());
        Limits::new(name, shape, axes, values.into_iter().map(|value| value.0)).or_in_f16(in_f16)
    };
    let row =
        |row: usize| &scanned[row / heads / n * heads + row % heads].out[row / heads % n * channels..][..channels];
    let out = (0..heads * n * seqs).flat_map(row).copied().collect();
    let mut parts = vec![limits("out", [channels, heads, n, seqs], ["channel", "head", "token", "sequence"], out)];
    // With fewer tokens than snapshots, the oldest are not written.
    let unwritten = vec![(Bounded::ANY, 0.0); d * channels];
    for age in 0..snapshots {
        let values = scanned.iter().flat_map(|head| head.states.iter().nth_back(age).unwrap_or(&unwritten)).copied();
        let name = if age == 0 { "state" } else { "snapshot" };
        parts.push(limits(
            name,
            [d, channels, heads, seqs],
            ["column", "channel", "head", "sequence"],
            values.collect(),
        ));
    }
    parts
}
