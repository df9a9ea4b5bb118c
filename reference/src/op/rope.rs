//! Rotary embeddings, with YaRN's blend of stretched and original frequencies.

use std::f64::consts::TAU;

use conform_ops::{
    Layout, Op, Problem,
    rope::{Mode, Params},
    vectorized,
};

use super::{Oracle, by_round};
use crate::{
    decode,
    precision::{Bounded, exact},
};

/// Which of a token's positions turns a pair.
fn section(params: &Params, pair: usize) -> usize {
    let sizes = params.sections;
    let place = pair % sizes.iter().sum::<usize>().max(1);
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

/// A head's pairs, with the factor on each one's position.
fn frequencies(params: &Params, factors: Option<&[f64]>) -> Vec<Bounded> {
    let (pairs, is_vision) = (params.dims / 2, params.mode == Mode::Vision);
    // In vision mode ggml's `n_dims` counts pairs, so the frequencies fall twice as fast. They restart in each section.
    let ratio = f64::from(params.freq_base).powf(if is_vision { -2.0 } else { -1.0 } / pairs as f64);
    let step = |pair: usize| match is_vision {
        true => {
            let before: usize = params.sections[..section(params, pair)].iter().sum();
            pair % params.sections.iter().sum::<usize>() - before
        }
        false => pair,
    };
    let frequency = |pair: usize| {
        let frequency = Bounded::power(ratio, step(pair) as f64) * stretch(params, pair);
        factors.iter().fold(frequency, |frequency, factors| frequency / exact(factors[pair]))
    };
    (0..pairs).map(frequency).collect()
}

#[inline(always)]
fn turn_pair(a: &mut Bounded, b: &mut Bounded, (sin, cos): (Bounded, Bounded), amplitude: Bounded) {
    (*a, *b) = ((*a * cos - *b * sin) * amplitude, (*a * sin + *b * cos) * amplitude);
}

/// Turns the values of a tensor of this type and shape.
pub(crate) fn turn(params: &Params, x: &mut [Bounded], like: Layout, positions: &[f64], factors: Option<&[f64]>) {
    let ([d, heads, n, _], pairs) = (like.shape, params.dims / 2);
    let boost = if params.ext_factor == 0.0 { 1.0 } else { 1.0 - 0.1 * f64::from(params.freq_scale).ln() };
    let amplitude = Bounded::constant(boost) * exact(params.attn_factor);
    let frequencies = frequencies(params, factors);
    for (index, token) in x.chunks_mut(d * heads).enumerate() {
        let angle = |(pair, &frequency): (usize, &Bounded)| {
            (exact(positions[section(params, pair) * n + index % n]) * frequency).sin_cos()
        };
        let angles: Vec<(Bounded, Bounded)> = frequencies.iter().enumerate().map(angle).collect();
        vectorized(
            #[inline(always)]
            |_| {
                for head in token.chunks_mut(d).map(|head| &mut head[params.offset..][..2 * pairs]) {
                    if params.mode == Mode::Normal {
                        for ([a, b], angle) in head.as_chunks_mut().0.iter_mut().zip(&angles) {
                            turn_pair(a, b, *angle, amplitude);
                        }
                    } else {
                        let (firsts, seconds) = head.split_at_mut(pairs);
                        for ((a, b), angle) in firsts.iter_mut().zip(seconds).zip(&angles) {
                            turn_pair(a, b, *angle, amplitude);
                        }
                    }
                    for value in head {
                        *value = value.stored(like.dtype);
                    }
                }
            },
        );
    }
}

pub(super) fn oracle(problem: &Problem) -> impl Oracle + use<> {
    let direction = if problem.case.op() == Op::RopeBack { -1.0 } else { 1.0 };
    by_round(problem, ["column", "head", "token", "sequence"], |round| {
        let positions: Vec<f64> = decode::flat(&problem.inputs[1], round).iter().map(|at| direction * at).collect();
        let factors = decode::named(problem, "factors", round);
        let mut x = decode::exactly(&problem.inputs[0], round);
        turn(&Params::of(&problem.case), &mut x, problem.outputs[0].layout, &positions, factors.as_deref());
        x
    })
}
