//! Rotary embeddings. The sines and cosines of a token are computed once for all its heads.

use std::f64::consts::TAU;

use conform_ops::rope::{Mode, Params};
use rayon::prelude::*;

use super::{Call, par_rows};
use crate::cpu::{format::encode, tensor::Decoder};

/// Each pair's angle for one step of position. The table is small, so it is made in f64 and rounded once.
fn frequencies(params: &Params, divisors: Option<&[f32]>) -> Vec<f32> {
    let (pairs, log_base) = ((params.dims / 2) as f64, f64::from(params.freq_base).ln());
    // YaRN ramps between the pairs that make these many turns over the original context.
    let [fast, slow] = [params.beta_fast, params.beta_slow]
        .map(|turns| pairs * (params.original_context as f64 / TAU / f64::from(turns)).ln() / log_base);
    let (start, end) = (fast.floor().max(0.0), slow.ceil().min(2.0 * pairs - 1.0));
    let frequency = |pair: usize| {
        let original = (-log_base * pair as f64 / pairs).exp() / divisors.map_or(1.0, |all| f64::from(all[pair]));
        let stretched = original * f64::from(params.freq_scale);
        let ramp = ((pair as f64 - start) / (end - start).max(0.001)).clamp(0.0, 1.0);
        (stretched + (original - stretched) * (1.0 - ramp) * f64::from(params.ext_factor)) as f32
    };
    (0..params.dims / 2).map(frequency).collect()
}

/// Which of the four runs of positions turns each pair.
fn sections(params: &Params) -> Vec<usize> {
    let (sizes, pairs) = (params.sections, params.dims / 2);
    let pattern: Vec<usize> = match params.mode {
        Mode::Normal | Mode::Neox => vec![0],
        Mode::Sections => (0..4).flat_map(|section| std::iter::repeat_n(section, sizes[section])).collect(),
        Mode::Vision => unreachable!("it has been declined"),
        Mode::Interleaved => (0..sizes.iter().sum()).map(|i| if i < 3 * sizes[i % 3] { i % 3 } else { 3 }).collect(),
    };
    pattern.into_iter().cycle().take(pairs).collect()
}

fn turn((a, b): (&mut f32, &mut f32), &(sin, cos): &(f32, f32)) {
    (*a, *b) = (*a * cos - *b * sin, *a * sin + *b * cos);
}

pub(super) fn run(call: &Call, out: &mut [u8]) {
    let (params, [x, positions]) = (Params::of(call.case()), call.first());
    let ([d, heads, n, _], dtype) = (x.layout.shape, x.layout.dtype);
    let frequencies = frequencies(&params, call.named("factors").map(|factors| factors.floats(0)));
    let (sections, positions) = (sections(&params), bytemuck::cast_slice::<u8, i32>(positions.row(0)));
    let amplitude =
        params.attn_factor * if params.ext_factor == 0.0 { 1.0 } else { 1.0 - 0.1 * params.freq_scale.ln() };
    let scratch = || (Decoder::new(call.kernels, x), vec![0.0; d], Vec::new());
    par_rows(out, heads * dtype.row_bytes(d)).for_each_init(scratch, |(x, values, turns), (token, out)| {
        turns.clear();
        turns.extend(frequencies.iter().zip(&sections).map(|(frequency, section)| {
            let (sin, cos) = (positions[section * n + token % n] as f32 * frequency).sin_cos();
            (amplitude * sin, amplitude * cos)
        }));
        for (head, out) in out.chunks_mut(dtype.row_bytes(d)).enumerate() {
            x.read(token * heads + head, 0, values);
            if params.mode == Mode::Normal {
                values.as_chunks_mut().0.iter_mut().zip(&*turns).for_each(|([a, b], by)| turn((a, b), by));
            } else {
                let (low, high) = values.split_at_mut(turns.len());
                low.iter_mut().zip(high).zip(&*turns).for_each(|(pair, by)| turn(pair, by));
            }
            encode(dtype, values, out);
        }
    });
}
