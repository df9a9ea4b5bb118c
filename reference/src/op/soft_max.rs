//! The softmax of scaled and masked rows.

use conform_ops::{Problem, soft_max::Params};

use super::{Oracle, by_round};
use crate::{
    decode,
    precision::{Bounded, exact, exp::softmax_error},
};

/// ALiBi's factor on the mask: powers of one base for the first power of two of heads, and odd powers of its root
/// for the rest.
pub(super) fn slope(max_bias: f32, heads: usize, head: usize) -> Bounded {
    let first = 1 << heads.ilog2();
    let base = (-f64::from(max_bias) / first as f64).exp2();
    match head.checked_sub(first) {
        _ if max_bias == 0.0 => exact(1.0),
        None => Bounded::power(base, (head + 1) as f64),
        Some(later) => Bounded::power(base.sqrt(), (2 * later + 1) as f64),
    }
}

pub(super) fn oracle(problem: &Problem) -> impl Oracle + use<> {
    let Params { scale, max_bias, .. } = Params::of(&problem.case);
    let [kv, n, heads, _] = problem.inputs[0].layout.shape;
    let [_, _, mask_heads, mask_seqs] = problem.input("mask").map_or([1; 4], |mask| mask.layout.shape);
    let parts = by_round(problem, ["key", "token", "head", "sequence"], |round| {
        let [mask, sinks] = ["mask", "sinks"].map(|name| decode::named(problem, name, round));
        let x = decode::flat(&problem.inputs[0], round);
        let rows = x.chunks(kv).enumerate().flat_map(|(index, row)| {
            let (token, head, seq) = (index % n, index / n % heads, index / n / heads);
            let slope = slope(max_bias, heads, head);
            let logit = |(key, &x): (usize, &f64)| {
                let scaled = if scale == 1.0 { exact(x) } else { exact(x) * exact(scale) };
                mask.iter().fold(scaled, |logit, mask| {
                    logit
                        + slope
                            * exact(mask[((seq % mask_seqs * mask_heads + head % mask_heads) * n + token) * kv + key])
                })
            };
            let logits: Vec<Bounded> = row.iter().enumerate().map(logit).collect();
            Bounded::softmax(&logits, sinks.as_ref().map(|sinks| sinks[head]))
        });
        rows.collect::<Vec<_>>()
    });
    parts.into_iter().map(|part| part.or_with_native_exp(softmax_error, softmax_error)).collect::<Vec<_>>()
}
