//! The short convolution before a scan, and the ops that are fused with it.

use conform_ops::{Problem, ssm_conv::has_silu};

use super::{Oracle, by_round};
use crate::{
    decode,
    precision::{Bounded, exact},
};

pub(super) fn oracle(problem: &Problem) -> impl Oracle + use<> {
    let ([d, n, seqs, _], width) = (problem.outputs[0].layout.shape, problem.inputs[1].layout.shape[0]);
    let silu = has_silu(&problem.case);
    by_round(problem, ["channel", "token", "sequence", ""], |round| {
        let [x, kernel] = [0, 1].map(|slot| decode::flat(&problem.inputs[slot], round));
        let bias = decode::named(problem, "bias", round);
        let value = |index: usize| {
            let (channel, token, seq) = (index % d, index / d % n, index / d / n);
            let window = &x[(seq * d + channel) * (width - 1 + n) + token..][..width];
            let taps = window.iter().zip(&kernel[channel * width..]).map(|(&x, &tap)| exact(x) * exact(tap));
            let sum = Bounded::sum(taps.chain(bias.iter().map(|bias| exact(bias[channel]))));
            if silu { sum.silu() } else { sum }
        };
        (0..d * n * seqs).map(value).collect::<Vec<_>>()
    })
}
