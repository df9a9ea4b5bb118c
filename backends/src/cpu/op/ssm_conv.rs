//! The short convolution before a scan. Its input runs along the tokens and its output along the channels, so it is
//! computed in tiles, with the lanes along the tokens.

use conform_ops::ssm_conv::has_silu;
use rayon::prelude::*;

use super::Call;

/// Tokens in a task.
const TOKENS: usize = 64;

pub(super) fn run(call: &Call, out: &mut [f32]) {
    let (kernels, [x, taps], silu) = (call.kernels, call.first(), has_silu(call.case()));
    let ([d, n, ..], bias) = (call.problem.outputs[0].layout.shape, call.named("bias").map(|bias| bias.floats(0)));
    out.par_chunks_mut(n * d).enumerate().for_each(|(seq, out)| {
        out.par_chunks_mut(TOKENS * d).enumerate().for_each(|(task, out)| {
            let sums = &mut [0.0; TOKENS][..out.len() / d];
            for channel in 0..d {
                let history = &x.floats_at([channel, seq, 0])[task * TOKENS..];
                sums.fill(bias.map_or(0.0, |bias| bias[channel]));
                for (delay, &tap) in taps.floats_at([channel, 0, 0]).iter().enumerate() {
                    kernels.add_scaled(sums, &history[delay..], tap);
                }
                out[channel..].iter_mut().step_by(d).zip(&*sums).for_each(|(out, sum)| *out = *sum);
            }
            if silu {
                kernels.swish(out, 1.0, 0.0);
            }
        });
    });
}
