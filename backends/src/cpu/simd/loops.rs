//! The loops themselves. They are always inlined, so that each copy is compiled with its level's features; for the
//! same reason they call vector methods from no closure.
//!
//! # Safety
//! Each needs the processor features of `V`, and nothing else.

use super::{DeltaToken, Vector};
use crate::cpu::unpack::{Codes, RUN};

#[inline(always)]
pub(super) unsafe fn expand<V: Vector>(row: &Codes, out: &mut [f32]) {
    for (index, (codes, out)) in row.codes.chunks_exact(V::LANES).zip(out.chunks_exact_mut(V::LANES)).enumerate() {
        let run = index * V::LANES / RUN;
        // SAFETY: the caller vouches for the features.
        unsafe { V::load_codes(codes).mul_add(V::splat(row.scales[run]), V::splat(row.offsets[run])).store(out) };
    }
}

/// `N` dot products that share their loads of the weights.
#[inline(always)]
unsafe fn dot_block<V: Vector, const N: usize>(weights: &[f32], tokens: &[f32], out: &mut [f32]) {
    let len = weights.len();
    let whole = len - len % V::LANES;
    // SAFETY: the caller vouches for the features.
    unsafe {
        let mut sums = [V::splat(0.0); N];
        for at in (0..whole).step_by(V::LANES) {
            let weights = V::load(&weights[at..]);
            for (token, sum) in sums.iter_mut().enumerate() {
                *sum = weights.mul_add(V::load(&tokens[token * len + at..]), *sum);
            }
        }
        for (token, sum) in sums.into_iter().enumerate() {
            out[token] = sum.sum() + (whole..len).map(|at| weights[at] * tokens[token * len + at]).sum::<f32>();
        }
    }
}

#[inline(always)]
pub(super) unsafe fn dots<V: Vector>(weights: &[f32], tokens: &[f32], out: &mut [f32]) {
    let len = weights.len();
    let blocked = out.len() - out.len() % 4;
    // SAFETY: the caller vouches for the features.
    unsafe {
        for token in (0..blocked).step_by(4) {
            dot_block::<V, 4>(weights, &tokens[token * len..], &mut out[token..]);
        }
        for token in blocked..out.len() {
            dot_block::<V, 1>(weights, &tokens[token * len..], &mut out[token..]);
        }
    }
}

#[inline(always)]
pub(super) unsafe fn delta_rule<V: Vector>(token: &DeltaToken, state: &mut [f32], out: &mut [f32]) {
    let DeltaToken { decay, q, k, v, beta, scale } = *token;
    let d = k.len();
    let whole = d - d % V::LANES;
    for ((row, out), value) in state.chunks_exact_mut(d).zip(out).zip(v) {
        // SAFETY: the caller vouches for the features.
        unsafe {
            let mut sums = V::splat(0.0);
            for at in (0..whole).step_by(V::LANES) {
                let decayed = V::load(&row[at..]).mul(V::load(&decay[at..]));
                decayed.store(&mut row[at..]);
                sums = decayed.mul_add(V::load(&k[at..]), sums);
            }
            let mut recalled = sums.sum();
            for at in whole..d {
                row[at] *= decay[at];
                recalled += row[at] * k[at];
            }
            let delta = beta * (value - recalled);
            let mut sums = V::splat(0.0);
            for at in (0..whole).step_by(V::LANES) {
                let updated = V::load(&k[at..]).mul_add(V::splat(delta), V::load(&row[at..]));
                updated.store(&mut row[at..]);
                sums = updated.mul_add(V::load(&q[at..]), sums);
            }
            let mut read = sums.sum();
            for at in whole..d {
                row[at] += delta * k[at];
                read += row[at] * q[at];
            }
            *out = read * scale;
        }
    }
}
