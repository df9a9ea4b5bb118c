//! What `gdn` and `ssm_scan` share: one task for each head of each sequence, which owns its part of the output.

use rayon::prelude::*;

use crate::cpu::tensor::deal;

/// The sizes of a scan. A head has `channels` outputs for each token, and a state row of `d` for each of those.
pub(super) struct Sizes {
    pub d: usize,
    pub channels: usize,
    pub heads: usize,
    pub n: usize,
    pub seqs: usize,
}

/// One head of one sequence.
pub(super) struct Head<'a> {
    pub seq: usize,
    pub index: usize,
    /// The outputs of each token.
    pub out: Vec<&'a mut [f32]>,
    /// It is advanced where the final state belongs.
    pub state: &'a mut [f32],
    /// The snapshots before the final state, newest first.
    earlier: Vec<&'a mut [f32]>,
}

impl Head<'_> {
    /// The first token after which a snapshot needs the state, the final one aside.
    pub fn first_snapshot(&self) -> usize {
        if self.earlier.is_empty() { self.out.len() } else { self.out.len().saturating_sub(self.earlier.len() + 1) }
    }

    /// Keeps the state after this token, if it is among the snapshots.
    pub fn snapshot(&mut self, token: usize) {
        if let Some(snapshot) = self.out.len().checked_sub(token + 2).and_then(|age| self.earlier.get_mut(age)) {
            snapshot.copy_from_slice(self.state);
        }
    }
}

/// Divides an output that holds every token's values and then the snapshots.
pub(super) fn heads(sizes: Sizes, out: &mut [f32]) -> impl ParallelIterator<Item = Head<'_>> {
    let Sizes { d, channels, heads, n, seqs } = sizes;
    let tasks = heads * seqs;
    let (out, states) = out.split_at_mut(channels * n * tasks);
    let outs = deal(out.chunks_mut(channels), tasks, |row| row / heads / n * heads + row % heads);
    let states = deal(states.chunks_mut(d * channels), tasks, |state| state % tasks);
    outs.into_par_iter().zip(states).enumerate().map(move |(task, (out, mut earlier))| {
        let state = earlier.remove(0);
        Head { seq: task / heads, index: task % heads, out, state, earlier }
    })
}
