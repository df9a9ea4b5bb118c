//! The simple ops between the others.

use conform_ops::{DType, Problem, elementwise::Params, glu::Kind};

use super::{Oracle, glu::gated};
use crate::{
    Class, Judgement, decode,
    judge::Limits,
    precision::{Bounded, U_F16, exact, glu::gelu_error, storage},
};

const AXES: [&str; 4] = ["column", "row", "matrix", "batch"];

/// The index in each dimension of a position.
fn indices(shape: [usize; 4], mut position: usize) -> [usize; 4] {
    shape.map(|size| (position % size, position /= size).0)
}

/// The position of some indices, in a tensor that is repeated as often as they need.
fn position(shape: [usize; 4], indices: [usize; 4]) -> usize {
    shape.iter().zip(indices).rev().fold(0, |position, (size, index)| position * size + index % size)
}

fn unary(params: Params, x: Bounded, dtype: DType) -> Bounded {
    let ([first, second], one) = (params.numbers.map(exact), exact(1.0));
    match params.kind {
        "scale" => x * first + second,
        "clamp" => exact(x.value.min(second.value).max(first.value)),
        "neg" => -x,
        "abs" => exact(x.value.abs()),
        "sqr" => x * x,
        "sqrt" if x.value >= 0.0 => x.sqrt(),
        "log" => x.ln(),
        "exp" => x.exp(),
        "sin" => x.sin_cos().0,
        "cos" => x.sin_cos().1,
        "tanh" => x.half_step(f64::tanh) * exact(2.0) - one,
        "relu" => x.clamp(0.0, f64::MAX),
        "step" if x.value == 0.0 || x.value.abs() >= f32::MIN_POSITIVE.into() => exact(u8::from(x.value > 0.0)),
        "sigmoid" => x.sigmoid(),
        "silu" => x.silu(),
        "softplus" => x.softplus(),
        "gelu" => gated(Kind::Geglu, x, one, dtype),
        "gelu_erf" => gated(Kind::GegluErf, x, one, dtype),
        "gelu_quick" => gated(Kind::GegluQuick, x, one, dtype),
        _ => Bounded::ANY,
    }
}

fn along_row(params: Params, row: &[f64]) -> Vec<Bounded> {
    let (sum, len) = (Bounded::sum(row.iter().copied().map(exact)), exact(row.len() as f64));
    match params.kind {
        "sum_rows" => vec![sum],
        "mean" => vec![sum / len],
        // No part of a sum can lose more than the whole.
        "cumsum" => {
            row.iter().scan(0.0, |total, x| (*total += x, Some(exact(*total).widened(2.0 * sum.error))).1).collect()
        }
        _ => {
            // The mean of the squares less the square of the mean is the less accurate way, and kernels use it.
            let mean = sum / len;
            let variance = Bounded::sum(row.iter().map(|&x| exact(x) * exact(x))) / len - mean * mean;
            let root = (variance + exact(params.numbers[0])).sqrt();
            row.iter().map(|&x| (exact(x) - mean) / root).collect()
        }
    }
}

/// Indices into rows. Tied values may come in any order, so it is the values that they pick that are compared.
struct Ranking {
    rows: Vec<Vec<f64>>,
    /// Whether the indices may come in any order.
    is_set: bool,
    picked: Limits,
    indices: Vec<f64>,
}

impl Ranking {
    fn new(params: Params, x: &[f64], len: usize, shape: [usize; 4]) -> Ranking {
        let is_set = params.kind == "top_k";
        let sign = if is_set || params.mode == 1 { -1.0 } else { 1.0 };
        let rows: Vec<Vec<f64>> = x.chunks(len).map(<[f64]>::to_vec).collect();
        let (mut picked, mut indices) = (Vec::new(), Vec::new());
        for row in &rows {
            let mut order: Vec<usize> = (0..len).collect();
            order.sort_by(|&a, &b| (sign * row[a]).total_cmp(&(sign * row[b])));
            // A kernel that flushes subnormals takes them all for zero.
            picked
                .extend(order[..shape[0]].iter().map(|&at| exact(row[at]).widened(2.0 * f64::from(f32::MIN_POSITIVE))));
            indices.extend(order[..shape[0]].iter().map(|&at| at as f64));
        }
        Ranking { rows, is_set, picked: Limits::new("out", shape, AXES, picked), indices }
    }
}

impl Oracle for Ranking {
    fn values(&self) -> Vec<Vec<f64>> {
        vec![self.indices.clone()]
    }

    fn judge(&self, got: &[Vec<f64>], loosest: Class) -> Judgement {
        let pick = |(ids, row): (&[f64], &Vec<f64>)| {
            let mut unused: Vec<Option<f64>> = row.iter().copied().map(Some).collect();
            let take = |id: &f64| {
                unused.get_mut(*id as usize).filter(|_| *id >= 0.0).and_then(Option::take).unwrap_or(f64::NAN)
            };
            let mut values: Vec<f64> = ids.iter().map(take).collect();
            if self.is_set {
                values.sort_by(|a, b| b.total_cmp(a));
            }
            values
        };
        let picked: Vec<f64> = got[0].chunks(self.picked.expected.shape[0]).zip(&self.rows).flat_map(pick).collect();
        self.picked.judge(&picked, loosest)
    }
}

pub(super) fn oracle(problem: &Problem) -> Box<dyn Oracle> {
    let (params, out) = (Params::of(&problem.case), problem.outputs[0].layout);
    let (x, shape) = (decode::flat(&problem.inputs[0], 0), problem.inputs[0].layout.shape);
    let [y, ids] = ["y", "ids"].map(|name| decode::named(problem, name, 0).unwrap_or_default());
    let y_shape = problem.input("y").map_or([1; 4], |y| y.layout.shape);
    let places = || (0..out.elements()).map(|at| indices(out.shape, at));
    let moved = |values: Vec<f64>| {
        values.chunks(out.dtype.block_len()).flat_map(|block| storage::quantized(out.dtype, block)).collect()
    };
    // What f32 cannot hold is not judged.
    let computed = |values: Vec<Bounded>| {
        let held = |one: Bounded| {
            if one.value.abs() + one.error < f32::MAX.into() { one.stored(out.dtype) } else { Bounded::ANY }
        };
        values.into_iter().map(held).collect()
    };
    let binary = |apply: fn(Bounded, Bounded) -> Bounded| {
        computed(x.iter().zip(places()).map(|(&x, at)| apply(exact(x), exact(y[position(y_shape, at)]))).collect())
    };
    let joined = |mut at: [usize; 4]| match at[params.mode].checked_sub(shape[params.mode]) {
        None => x[position(shape, at)],
        Some(later) => (at[params.mode] = later, y[position(y_shape, at)]).1,
    };
    let with_row =
        |(at, &x): (usize, &f64)| exact(x) + exact(y[ids[at / shape[0]] as usize * shape[0] + at % shape[0]]);
    let values: Vec<Bounded> = match params.kind {
        "argsort" | "top_k" => return Box::new(Ranking::new(params, &x, shape[0], out.shape)),
        "add" => binary(|x, y| x + y),
        "sub" => binary(|x, y| x - y),
        "mul" => binary(|x, y| x * y),
        "div" => binary(|x, y| x / y),
        "add_id" => computed(x.iter().enumerate().map(with_row).collect()),
        "sum_rows" | "mean" | "cumsum" | "norm" => {
            computed(x.chunks(shape[0]).flat_map(|row| along_row(params, row)).collect())
        }
        "cpy" => moved(x.clone()),
        "concat" => moved(places().map(joined).collect()),
        "repeat" => moved(places().map(|at| x[position(shape, at)]).collect()),
        _ => computed(x.iter().map(|&x| unary(params, exact(x), out.dtype)).collect()),
    };
    // GPUs have a `tanh` of 11 bits, which GELU is built on.
    let in_f16 = match params.kind {
        "tanh" => Some(vec![U_F16; x.len()]),
        kind => kind.starts_with("gelu").then(|| x.iter().copied().map(gelu_error).collect()),
    };
    Box::new(vec![Limits::new("out", out.shape, AXES, values).or_in_f16(in_f16)])
}
