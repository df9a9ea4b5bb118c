//! Recurrences over tokens, and over the rows of a triangle.

use conform_ops::Op;

use super::Call;
use crate::precision::{
    Bounded, exact,
    recurrence::{StateNoise, solution_error},
};

/// Goes through each head of each sequence. `scan` gets its state, and for each token its row in the sources and its
/// place for the outputs. The result has all outputs and then all final states.
fn by_head(
    call: &Call,
    scan: impl Fn(&mut [Bounded], &mut dyn Iterator<Item = ([usize; 3], &mut [Bounded])>),
) -> Vec<Bounded> {
    let ([d, heads, n, _], initial) = (call.sources[0].shape, call.sources.last().expect("the state comes last"));
    let (mut out, mut states) = (vec![exact(0.0); d * heads * n], initial.data.clone());
    let tokens = n / initial.shape[1];
    for (index, state) in states.chunks_mut(d * d).enumerate() {
        let (head, first) = (index % heads, index / heads * tokens);
        let places = out.chunks_mut(d).skip(first * heads + head).step_by(heads);
        scan(state, &mut (first..first + tokens).map(|token| [head, token, 0]).zip(places));
    }
    [out, states].concat()
}

/// RWKV-6 and gated linear attention. The state only decays, so a running bound holds.
pub(super) fn linear_attention(call: &Call) -> Vec<Bounded> {
    let ([k, v, query], d) = (call.first(), call.sources[0].shape[0]);
    let is_rwkv = call.op == Op::RwkvWkv6;
    let decays = &call.sources[if is_rwkv { 4 } else { 3 }];
    by_head(call, |state, tokens| {
        for (row, out) in tokens {
            let [k, v, query, decay] = [k, v, query, decays].map(|source| source.row(row));
            let bonus = call.sources[3].row([row[0], 0, 0]);
            for (j, out) in out.iter_mut().enumerate() {
                *out = Bounded::sum((0..d).map(|i| {
                    let (old, added) = (state[i * d + j], k[i] * v[j]);
                    state[i * d + j] = old * decay[i] + added;
                    match is_rwkv {
                        true => query[i] * (old + bonus[i] * added),
                        false => query[i] * exact(call.params.real(0)) * state[i * d + j],
                    }
                }));
            }
        }
    })
}

pub(super) fn rwkv_wkv7(call: &Call) -> Vec<Bounded> {
    let (sources, d) = (call.first::<6>(), call.sources[0].shape[0]);
    let numbers = |row: &[Bounded]| row.iter().map(|one| one.value).collect::<Vec<f64>>();
    let product = |a: &[Bounded], b: &[Bounded]| Bounded::sum(a.iter().zip(b).map(|(&a, &b)| a * b));
    by_head(call, |state, tokens| {
        // The state holds bare values, and this their errors.
        let mut noise = StateNoise::new(d);
        for (row, out) in tokens {
            let [r, decay, k, v, a, b] = sources.map(|source| source.row(row));
            let (mut of_read, mut of_columns) = (0.0f64, vec![0.0f64; d]);
            for (line, &v) in state.chunks_mut(d).zip(v) {
                let read = product(line, a);
                of_read = of_read.max(read.error);
                for (j, value) in line.iter_mut().enumerate() {
                    let new = *value * decay[j] + v * k[j] + exact(read.value) * b[j];
                    of_columns[j] = of_columns[j].max(new.error);
                    *value = exact(new.value);
                }
            }
            noise.step([&numbers(decay), &numbers(a), &numbers(b)], of_read, &of_columns);
            let inherited = noise.limit_along(&numbers(r));
            out.iter_mut().zip(state.chunks(d)).for_each(|(out, line)| *out = product(line, r).widened(inherited));
        }
        state.iter_mut().enumerate().for_each(|(at, value)| *value = value.widened(noise.limit_at(at % d)));
    })
}

/// The rows of the inverse of a lower triangle, each up to its diagonal.
fn inverse(triangle: &[f64], d: usize) -> Vec<Vec<f64>> {
    let mut rows: Vec<Vec<f64>> = Vec::new();
    for (i, line) in triangle.chunks(d).enumerate() {
        let mut row = vec![0.0; i + 1];
        row[i] = 1.0;
        for (factor, earlier) in line.iter().zip(&rows) {
            row.iter_mut().zip(earlier).for_each(|(value, earlier)| *value -= factor * earlier);
        }
        rows.push(row.into_iter().map(|value| value / line[i]).collect());
    }
    rows
}

pub(super) fn solve_tri(call: &Call) -> Vec<Bounded> {
    let ([triangles, sides], [n, d, ..]) = (call.first(), call.shape);
    let mut out = sides.data.clone();
    for (triangle, solution) in triangles.numbers().chunks(d * d).zip(out.chunks_mut(n * d)) {
        let inverse = inverse(triangle, d);
        for column in 0..n {
            let (mut known, mut equations) = (Vec::new(), Vec::new());
            for (i, line) in triangle.chunks(d).enumerate() {
                let terms = line.iter().zip(&known).map(|(&factor, &x): (&f64, &f64)| -(exact(factor) * exact(x)));
                let x = Bounded::sum(terms.chain([solution[i * n + column]])) / exact(line[i]);
                known.push(x.value);
                equations.push(x * exact(line[i]));
                solution[i * n + column] = exact(x.value).widened(solution_error(&inverse[i], &equations));
            }
        }
    }
    out
}
