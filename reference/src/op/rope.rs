//! Rotary embeddings, with YaRN's blend of stretched and original frequencies.

use std::f64::consts::TAU;

use conform_ops::{
    Problem,
    rope::{Mode, Params},
};

use super::{Oracle, by_round};
use crate::{
    decode,
    precision::{Bounded, exact},
};

/// Which of a token's positions turns a pair.
fn section(params: &Params, pair: usize) -> usize {
    let sizes = params.sections;
    let place = pair % sizes.iter().sum::<usize>();
    match params.mode {
        Mode::Normal | Mode::Neox => 0,
        Mode::Sections | Mode::Vision => (1..4).take_while(|&count| place >= sizes[..count].iter().sum()).count(),
        Mode::Interleaved if place / 3 < sizes[place % 3] => place % 3,
        Mode::Interleaved => 3,
    }
}

/// The factor on a pair's angle. YaRN keeps those that turn more than `beta_fast` times over the original context,
/// stretches those that turn less than `beta_slow` times, and ramps between.
fn stretch(params: &Params, pair: usize) -> Bounded {
    let dims = params.dims / if params.mode == Mode::Vision { 2 } else { 1 };
    let pair_turning = |turns: f32| {
        dims as f64 / 2.0 * (params.original_context as f64 / (f64::from(turns) * TAU)).log(params.freq_base.into())
    };
    let first = pair_turning(params.beta_fast).floor().max(0.0);
    let last = pair_turning(params.beta_slow).ceil().min(dims as f64 - 1.0);
    let ramp = (exact(pair as f64 - first) / exact((last - first).max(0.001))).clamp(0.0, 1.0);
    let kept = (exact(1.0) - ramp) * exact(params.ext_factor);
    exact(params.freq_scale) * (exact(1.0) - kept) + kept
}

pub(super) fn oracle(problem: &Problem) -> impl Oracle + use<> {
    let params = Params::of(&problem.case);
    let ([d, heads, n, _], pairs) = (problem.inputs[0].layout.shape, params.dims / 2);
    let boost = if params.ext_factor == 0.0 { 1.0 } else { 1.0 - 0.1 * f64::from(params.freq_scale).ln() };
    let amplitude = Bounded::constant(boost) * exact(params.attn_factor);
    // In vision mode ggml's `n_dims` counts pairs, so the frequencies fall twice as fast.
    let is_vision = params.mode == Mode::Vision;
    let ratio = f64::from(params.freq_base).powf(if is_vision { -2.0 } else { -1.0 } / pairs as f64);
    let step = |pair: usize| match is_vision {
        true => {
            pair % params.sections.iter().sum::<usize>()
                - params.sections[..section(&params, pair)].iter().sum::<usize>()
        }
        false => pair,
    };
    by_round(problem, ["column", "head", "token", "sequence"], |round| {
        let (positions, factors) = (decode::flat(&problem.inputs[1], round), decode::named(problem, "factors", round));
        let frequency = |pair: usize| {
            let frequency = Bounded::power(ratio, step(pair) as f64) * stretch(&params, pair);
            factors.iter().fold(frequency, |frequency, factors| frequency / exact(factors[pair]))
        };
        let frequencies: Vec<Bounded> = (0..pairs).map(frequency).collect();
        let mut out: Vec<Bounded> = decode::flat(&problem.inputs[0], round).into_iter().map(exact).collect();
        for (index, token) in out.chunks_mut(d * heads).enumerate() {
            for (pair, &frequency) in frequencies.iter().enumerate() {
                let (sin, cos) = (exact(positions[section(&params, pair) * n + index % n]) * frequency).sin_cos();
                let (a, b) = if params.mode == Mode::Normal { (2 * pair, 2 * pair + 1) } else { (pair, pair + pairs) };
                for head in token.chunks_mut(d) {
                    let turned = [head[a] * cos - head[b] * sin, head[a] * sin + head[b] * cos];
                    [head[a], head[b]] =
                        turned.map(|value| (value * amplitude).stored(problem.outputs[0].layout.dtype));
                }
            }
        }
        out
    })
}
