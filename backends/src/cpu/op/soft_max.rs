//! The softmax of scaled and masked rows.

use conform_ops::soft_max::Params;
use rayon::prelude::*;

use super::{Call, Kernels, par_rows};
use crate::cpu::tensor::Decoder;

/// ALiBi's factor on a head's mask, which is 1 without a bias. Heads past the last power of two fall between the
/// slopes of the first.
pub(super) fn slope(max_bias: f32, heads: usize, head: usize) -> f32 {
    let whole = 1usize << heads.ilog2();
    let steps = if head < whole { head as f32 + 1.0 } else { (head - whole) as f32 + 0.5 };
    (-max_bias * steps / whole as f32).exp2()
}

/// Turns logits into weights. A sink takes its share and is dropped.
pub(super) fn normalize(kernels: &dyn Kernels, logits: &mut [f32], sink: Option<f32>) {
    let sink = sink.unwrap_or(f32::NEG_INFINITY);
    let top = kernels.largest(logits).max(sink);
    let sum = kernels.exp(logits, top) + (sink - top).exp();
    kernels.scale(logits, 1.0 / sum);
}

pub(super) fn run(call: &Call, out: &mut [f32]) {
    let (kernels, [x], params) = (call.kernels, call.first(), Params::of(call.case()));
    let ([kv, n, heads, _], sinks) = (x.layout.shape, call.named("sinks").map(|sinks| sinks.floats(0)));
    let mask = || call.named("mask").map(|mask| Decoder::new(kernels, mask));
    par_rows(out, kv).for_each_init(mask, |mask, (row, out)| {
        let (token, head, seq) = (row % n, row / n % heads, row / n / heads);
        kernels.scale_into(x.floats(row), params.scale, out);
        if let Some(mask) = mask {
            kernels.add_scaled(out, mask.row(seq * n + token), slope(params.max_bias, heads, head));
        }
        normalize(kernels, out, sinks.map(|sinks| sinks[head]));
    });
}
