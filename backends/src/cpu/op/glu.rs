//! Gated linear units.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use conform_ops::glu::{ALPHA, Kind, LIMIT, Params};
use rayon::prelude::*;

use super::{Call, Kernels, par_rows};
use crate::cpu::{format::encode, tensor::Decoder};

/// The normal distribution function, from formula 7.1.26 of Abramowitz and Stegun, whose `erf` is within 1.5e-7.
fn normal_cdf(x: f32) -> f32 {
    const SERIES: [f32; 5] = [0.254_829_6, -0.284_496_72, 1.421_413_8, -1.453_152_1, 1.061_405_4];
    let z = x.abs() * FRAC_1_SQRT_2;
    let t = 1.0 / (1.0 + 0.327_591_1 * z);
    let tail = 0.5 * SERIES.iter().rfold(0.0, |sum, term| (sum + term) * t) * (-z * z).exp();
    if x < 0.0 { tail } else { 1.0 - tail }
}

/// Leaves the result in `gate`.
fn gated(kernels: &dyn Kernels, kind: Kind, gate: &mut [f32], up: &mut [f32]) {
    match kind {
        Kind::Swiglu => kernels.swish(gate, 1.0, 0.0),
        Kind::Reglu => gate.iter_mut().for_each(|x| *x = x.max(0.0)),
        Kind::SwigluOai => {
            gate.iter_mut().for_each(|x| *x = x.min(LIMIT));
            up.iter_mut().for_each(|x| *x = x.clamp(-LIMIT, LIMIT) + 1.0);
            kernels.swish(gate, ALPHA, 0.0);
        }
        Kind::Geglu => {
            // (1 + tanh(z)) / 2 is sigmoid(2 z).
            let linear = 2.0 * FRAC_2_PI.sqrt();
            kernels.swish(gate, linear, 0.044715 * linear);
        }
        Kind::GegluErf => gate.iter_mut().for_each(|x| *x *= normal_cdf(*x)),
        Kind::GegluQuick => kernels.swish(gate, ALPHA, 0.0),
    }
    kernels.multiply(gate, up);
}

pub(super) fn run(call: &Call, out: &mut [u8]) {
    let (kernels, params, layout) = (call.kernels, Params::of(call.case()), call.problem.outputs[0].layout);
    let (d, first) = (layout.shape[0], call.inputs[0]);
    // Each operand's tensor, and its first column there.
    let operands = match (call.named("up"), params.swapped) {
        (Some(up), _) => [(first, 0), (up, 0)],
        (None, false) => [(first, 0), (first, d)],
        (None, true) => [(first, d), (first, 0)],
    };
    let scratch = || operands.map(|(tensor, column)| (Decoder::new(kernels, tensor), column, vec![0.0; d]));
    par_rows(out, layout.dtype.row_bytes(d)).for_each_init(scratch, |operands, (row, out)| {
        let [gate, up] = operands.each_mut().map(|(decoder, column, values)| {
            decoder.read(row, *column, values);
            values
        });
        gated(kernels, params.kind, gate, up);
        encode(layout.dtype, gate, out);
    });
}
