//! One token of each recurrence. A head's state has one row for each of its outputs.

use super::{Simd, read, starts, write};

/// One token of a DeltaNet head.
pub struct DeltaToken<'a> {
    pub decay: &'a [f32],
    pub q: &'a [f32],
    pub k: &'a [f32],
    pub v: &'a [f32],
    pub beta: f32,
    pub scale: f32,
}

/// One token of a Mamba head.
pub struct MambaToken<'a> {
    pub decay: &'a [f32],
    pub b: &'a [f32],
    pub c: &'a [f32],
    pub x: &'a [f32],
    pub step: f32,
}

/// Sets a row to `row * decay + key * amount`, and returns its dot product with `query`.
#[inline(always)]
fn update<S: Simd>(s: S, row: &mut [f32], [decay, key, query]: [&[f32]; 3], amount: f32) -> f32 {
    let mut sums = s.splat(0.0);
    for at in starts(row.len()) {
        let updated = s.mul_add(read(s, key, at), s.splat(amount), s.mul(read(s, row, at), read(s, decay, at)));
        write(s, row, at, updated);
        sums = s.mul_add(updated, read(s, query, at), sums);
    }
    s.sum(sums)
}

#[inline(always)]
pub(super) fn delta_rule<S: Simd>(s: S, token: &DeltaToken, state: &mut [f32], out: &mut [f32]) {
    let DeltaToken { decay, q, k, v, beta, scale } = *token;
    let (d, decay, q) = (k.len(), &decay[..k.len()], &q[..k.len()]);
    for ((row, out), value) in state.chunks_exact_mut(d).zip(out).zip(v) {
        let mut recalled = s.splat(0.0);
        for at in starts(d) {
            recalled = s.mul_add(s.mul(read(s, row, at), read(s, decay, at)), read(s, k, at), recalled);
        }
        *out = scale * update(s, row, [decay, k, q], beta * (value - s.sum(recalled)));
    }
}

#[inline(always)]
pub(super) fn selective_step<S: Simd>(s: S, token: &MambaToken, state: &mut [f32], out: &mut [f32]) {
    let MambaToken { decay, b, c, x, step } = *token;
    let (d, decay, c) = (b.len(), &decay[..b.len()], &c[..b.len()]);
    for ((row, out), x) in state.chunks_exact_mut(d).zip(out).zip(x) {
        *out = update(s, row, [decay, b, c], x * step);
    }
}
