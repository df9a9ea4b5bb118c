//! Mamba's selective scan, token by token.

use conform_ops::ssm_scan::{Params, parts};
use rayon::prelude::*;

use super::{
    Call,
    scan::{self, Sizes},
    softplus,
};
use crate::cpu::loops::MambaToken;

pub(super) fn run(call: &Call, out: &mut [f32]) {
    let Params { d, channels, heads, groups, n, seqs, .. } = Params::of(call.case());
    let (kernels, [initial, x, dt, a, b, c, ids], parts) = (call.kernels, call.first(), parts(call.case()));
    scan::heads(Sizes { d, channels, heads, n, seqs }, out).for_each(|mut head| {
        let (seq, index, mut decay) = (head.seq, head.index, vec![0.0; d]);
        let (slot, rates, group) = (ids.id(seq), a.floats(index), index / (heads / groups));
        for (channel, row) in head.state.chunks_mut(d).enumerate() {
            row.copy_from_slice(initial.floats_at([channel, index, slot]));
        }
        // Only the state passes from one token to the next, so a new part needs nothing more.
        for token in parts.iter().cloned().flatten() {
            let step = softplus(dt.floats_at([token, seq, 0])[index]);
            if let [rate] = rates {
                decay.fill((step * rate).exp());
            } else {
                kernels.scale_into(rates, step, &mut decay);
                kernels.exp(&mut decay, 0.0);
            }
            let ([b, c], x) = ([b, c].map(|all| all.floats_at([group, token, seq])), x.floats_at([index, token, seq]));
            kernels.selective_step(&MambaToken { decay: &decay, b, c, x, step }, head.state, head.out[token]);
            head.snapshot(token);
        }
    });
}
