//! The Gated DeltaNet scan. Whole chunks of a part go through matrix products. The tokens that are left, and those
//! whose states are wanted as snapshots, go through the recurrence.

mod chunked;

use chunked::CHUNK;
use conform_ops::gdn::{Params, parts};
use rayon::prelude::*;

use super::{
    Call,
    scan::{self, Sizes},
};
use crate::cpu::loops::DeltaToken;

/// The inputs of one head of one sequence.
struct Tokens<'a> {
    call: &'a Call<'a>,
    seq: usize,
    head: usize,
    /// Scratch for a token's decay in each channel.
    decay: Vec<f32>,
}

impl Tokens<'_> {
    fn get(&mut self, token: usize) -> DeltaToken<'_> {
        let [q, k, v, g, beta] = self.call.first();
        let (own, shared) = ([self.head, token, self.seq], [self.head % q.layout.shape[1], token, self.seq]);
        match g.floats_at(own) {
            [gate] => self.decay.fill(gate.exp()),
            gates => {
                self.decay.copy_from_slice(gates);
                self.call.kernels.exp(&mut self.decay, 0.0);
            }
        }
        let (q, k, v, beta) = (q.floats_at(shared), k.floats_at(shared), v.floats_at(own), beta.floats_at(own)[0]);
        DeltaToken { decay: &self.decay, q, k, v, beta, scale: 1.0 / (k.len() as f32).sqrt() }
    }
}

pub(super) fn run(call: &Call, out: &mut [f32]) {
    let Params { d, heads, n, seqs, .. } = Params::of(call.case());
    let ([_, _, _, _, _, initial], parts) = (call.first(), parts(call.case()));
    scan::heads(Sizes { d, channels: d, heads, n, seqs }, out).for_each(|mut head| {
        for (j, row) in head.state.chunks_mut(d).enumerate() {
            row.copy_from_slice(initial.floats_at([j, head.index, head.seq]));
        }
        let mut tokens = Tokens { call, seq: head.seq, head: head.index, decay: vec![0.0; d] };
        for part in &parts {
            let chunks = part.end.min(head.first_snapshot()).saturating_sub(part.start) / CHUNK;
            let rest = part.start + chunks * CHUNK;
            if chunks > 0 {
                chunked::scan(&mut tokens, part.start..rest, &mut head);
            }
            for token in rest..part.end {
                call.kernels.delta_rule(&tokens.get(token), head.state, head.out[token]);
                head.snapshot(token);
            }
        }
    });
}
