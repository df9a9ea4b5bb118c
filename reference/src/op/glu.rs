//! Gated linear units.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use conform_ops::{
    DType, Problem,
    glu::{Kind, Params, alpha_and_limit},
};

use super::Oracle;
use crate::{
    Cause, Class, Judgement, Ruling, decode,
    judge::{Leeway, Limits},
    precision::{
        Bounded, exact,
        glu::{Unit, coarse_error, exp_overflows, key_overflows},
    },
};

pub(crate) fn gated(unit: Unit, gate: Bounded, up: Bounded, dtype: DType) -> Bounded {
    let quick = |x: Bounded| x * (x * exact(unit.alpha)).sigmoid();
    let limit = f64::from(unit.limit);
    let activated = match unit.kind {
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
    let [alpha, limit] = alpha_and_limit(&problem.case);
    let unit = Unit { kind, alpha, limit };
    let (first, d) = (decode::flat(&problem.inputs[0], 0), out.shape[0]);
    let pairs: Vec<(f64, f64)> = match decode::named(problem, "up", 0) {
        Some(up) => first.into_iter().zip(up).collect(),
        None => {
            let halves = first.chunks(2 * d).flat_map(|row| row[..d].iter().zip(&row[d..]));
            halves.map(|(&a, &b)| if swapped { (b, a) } else { (a, b) }).collect()
        }
    };
    let values: Vec<Bounded> = pairs.iter().map(|&(gate, up)| gated(unit, exact(gate), exact(up), out.dtype)).collect();
    let coarse = pairs.iter().zip(&values).map(|(&pair, right)| coarse_error(unit, pair, right.value, out.dtype));
    let coarse = Some(coarse.collect());
    Gated {
        limits: Limits::new("out", out.shape, ["column", "token", "sequence", ""], values).or_in_f16(coarse),
        unit,
        dtype: out.dtype,
        gates: pairs.iter().map(|&(gate, _)| gate).collect(),
    }
}

struct Gated {
    limits: Limits,
    unit: Unit,
    dtype: DType,
    gates: Vec<f64>,
}

impl Gated {
    /// Whether a result is what an overflow of f16 makes of this gate.
    fn has_overflowed(&self, gate: f64, got: f64) -> bool {
        let in_exp = self.dtype == DType::F16 && exp_overflows(self.unit, gate) && got == 0.0;
        let in_key = key_overflows(self.unit, gate) && !got.is_finite();
        in_exp || in_key
    }
}

impl Oracle for Gated {
    fn leeways(&self) -> Vec<Vec<Leeway>> {
        vec![self.limits.leeways().collect()]
    }

    fn values(&self) -> Vec<Vec<f64>> {
        vec![self.limits.expected.values.clone()]
    }

    fn judge(&self, got: &[Vec<f64>], loosest: Class) -> Judgement {
        let (got, judgement) = (&got[0], self.limits.judge(&got[0], loosest));
        let has_overflowed = |at: usize| self.has_overflowed(self.gates[at], got[at]);
        if judgement.ruling == Ruling::Fail(Cause::Unknown) && self.limits.fits_but_for(got, has_overflowed) {
            return Judgement { ruling: Ruling::Hazard(Cause::F16Overflow), ..judgement };
        }
        judgement
    }
}
