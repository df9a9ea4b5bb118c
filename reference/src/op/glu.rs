//! Gated linear units.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use conform_ops::{
    DType, Problem,
    glu::{ALPHA, Kind, LIMIT, Params},
};

use super::Oracle;
use crate::{
    decode,
    judge::Limits,
    precision::{Bounded, exact, glu::gelu_error},
};

pub(super) fn gated(kind: Kind, gate: Bounded, up: Bounded, dtype: DType) -> Bounded {
    let quick = |x: Bounded| x * (x * exact(ALPHA)).sigmoid();
    let limit = f64::from(LIMIT);
    let activated = match kind {
        Kind::Swiglu => gate.silu(),
        Kind::Reglu => gate.clamp(0.0, f64::MAX),
        Kind::SwigluOai => return quick(gate.clamp(f64::MIN, limit)) * (up.clamp(-limit, limit) + exact(1.0)),
        Kind::Geglu => {
            let cubic = gate * (exact(1.0) + Bounded::constant(0.044715) * gate * gate);
            gate * (Bounded::constant(FRAC_2_PI.sqrt()) * cubic).half_step(f64::tanh)
        }
        Kind::GegluErf => gate * (gate * Bounded::constant(FRAC_1_SQRT_2)).half_step(libm::erf),
        Kind::GegluQuick => quick(gate),
    };
    // The activation may pass through the tensors' type on its way to the product.
    (activated.stored(dtype) * up).stored(dtype)
}

pub(super) fn oracle(problem: &Problem) -> impl Oracle + use<> {
    let (Params { kind, swapped, .. }, out) = (Params::of(&problem.case), problem.outputs[0].layout);
    let (first, d) = (decode::flat(&problem.inputs[0], 0), out.shape[0]);
    let pairs: Vec<(f64, f64)> = match decode::named(problem, "up", 0) {
        Some(up) => first.into_iter().zip(up).collect(),
        None => {
            let halves = first.chunks(2 * d).flat_map(|row| row[..d].iter().zip(&row[d..]));
            halves.map(|(&a, &b)| if swapped { (b, a) } else { (a, b) }).collect()
        }
    };
    let values = pairs.iter().map(|&(gate, up)| gated(kind, exact(gate), exact(up), out.dtype));
    let is_gelu = matches!(kind, Kind::Geglu | Kind::GegluErf | Kind::GegluQuick);
    let in_f16 = is_gelu.then(|| pairs.iter().map(|(gate, up)| gelu_error(*gate) * up.abs()).collect());
    vec![Limits::new("out", out.shape, ["column", "token", "sequence", ""], values).or_in_f16(in_f16)]
}
