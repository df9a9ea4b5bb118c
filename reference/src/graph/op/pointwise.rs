//! Ops that make each value from the values at the same place.

use conform_ops::{DType, Op, glu::Kind};

use super::{Call, index, places};
use crate::{
    Unjudged,
    op::glu::gated,
    precision::{
        Bounded, exact,
        glu::{self, Unit},
        light,
    },
};

pub(super) fn binary(call: &Call, apply: impl Fn(Bounded, Bounded) -> Bounded) -> Vec<Bounded> {
    let [x, y] = call.first();
    let ([_, rows, matrices, outer], mut out) = (call.shape, Vec::with_capacity(x.data.len()));
    for (x, [_, i1, i2, i3]) in x.rows().zip(places([1, rows, matrices, outer])) {
        let y = y.row([i1 % y.shape[1], i2 % y.shape[2], i3 % y.shape[3]]);
        x.chunks(y.len()).for_each(|x| out.extend(x.iter().zip(y).map(|(&x, &y)| apply(x, y))));
    }
    out
}

pub(super) fn add_id(call: &Call) -> Result<Vec<Bounded>, Unjudged> {
    let ([x, y, ids], mut sums) = (call.first(), Vec::new());
    for (row, &id) in x.rows().zip(&ids.data) {
        let bias = y.row([index(id, y.shape[1])?, 0, 0]);
        sums.extend(row.iter().zip(bias).map(|(&x, &y)| x + y));
    }
    Ok(sums)
}

fn gelu(kind: Kind, x: Bounded) -> Bounded {
    gated(Unit::usual(kind), x, exact(1.0), DType::F32)
}

fn hard_sigmoid(x: Bounded) -> Bounded {
    ((x + exact(3.0)) / exact(6.0)).clamp(0.0, 1.0)
}

fn xielu(call: &Call, x: Bounded) -> Bounded {
    let [below, above, slope, eps] = [1, 2, 3, 4].map(|index| exact(call.params.real(index)));
    let bend = if x.value > 0.0 { above * x * x } else { (x.clamp(f64::MIN, eps.value).exp_m1() - x) * below };
    bend + slope * x
}

/// `None` if the op is no function of each value.
fn apply(call: &Call, x: Bounded) -> Option<Bounded> {
    let number = |index: usize| exact(call.params.real(index));
    Some(match call.op {
        Op::Scale => x * number(0) + number(1),
        Op::Clamp => x.clamp(number(0).value, number(1).value),
        Op::Neg => -x,
        Op::Abs => Bounded { value: x.value.abs(), ..x },
        Op::Sqr => x * x,
        Op::Sqrt if x.value < 0.0 => Bounded::ANY,
        Op::Sqrt => x.sqrt(),
        Op::Log => x.ln(),
        Op::Exp => x.exp(),
        Op::Expm1 => x.exp_m1(),
        Op::Sin => x.sin_cos().0,
        Op::Cos => x.sin_cos().1,
        Op::Tanh => x.tanh(),
        Op::Relu => x.clamp(0.0, f64::MAX),
        Op::LeakyRelu => x.clamp(0.0, f64::MAX) + number(0) * x.clamp(f64::MIN, 0.0),
        Op::Elu if x.value > 0.0 => x,
        Op::Elu => x.exp_m1(),
        Op::Xielu => xielu(call, x),
        Op::Sigmoid => x.sigmoid(),
        Op::Silu => x.silu(),
        Op::Hardsigmoid => hard_sigmoid(x),
        Op::Hardswish => x * hard_sigmoid(x),
        Op::Softplus => x.softplus(),
        Op::Gelu => gelu(Kind::Geglu, x),
        Op::GeluErf => gelu(Kind::GegluErf, x),
        Op::GeluQuick => gelu(Kind::GegluQuick, x),
        Op::Step => x.stepped(|x| f64::from(x > 0.0)),
        Op::Sgn => x.stepped(|x| f64::from(x > 0.0) - f64::from(x < 0.0)),
        Op::Floor => x.stepped(f64::floor),
        Op::Ceil => x.stepped(f64::ceil),
        Op::Round => x.stepped(f64::round),
        Op::Trunc => x.stepped(f64::trunc),
        _ => return None,
    })
}

pub(super) fn function(call: &Call) -> Result<Vec<Bounded>, Unjudged> {
    let value = |&x: &Bounded| {
        let y = apply(call, x)?;
        Some(if call.is_coarse() { y.widened(light::coarse_error(call.op, x.value, y.value)) } else { y })
    };
    let values = call.sources.first().and_then(|x| x.data.iter().map(value).collect());
    values.ok_or(Unjudged::NoOracle(call.op))
}

/// A gated unit on two tensors.
pub(super) fn glu(call: &Call) -> Vec<Bounded> {
    let (alpha, limit) = (call.params.real(2), call.params.real(3));
    let unit = match (call.op, call.params.int(0)) {
        (Op::SwigluClamp, _) | (_, 2) => Unit::usual(Kind::Swiglu),
        (_, 0) => Unit::usual(Kind::Reglu),
        (_, 1) => Unit::usual(Kind::Geglu),
        (_, 3) => Unit { kind: Kind::SwigluOai, alpha, limit },
        (_, 4) => Unit::usual(Kind::GegluErf),
        _ => Unit::usual(Kind::GegluQuick),
    };
    binary(call, |mut gate, mut up| {
        if call.op == Op::SwigluClamp {
            gate = gate.clamp(f64::MIN, limit.into());
            up = up.clamp((-limit).into(), limit.into());
        }
        let value = gated(unit, gate, up, DType::F32);
        if call.is_coarse() {
            value.widened(glu::coarse_error(unit, (gate.value, up.value), value.value, call.dtype))
        } else {
            value
        }
    })
}
