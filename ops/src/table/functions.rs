//! Functions of each value.

use super::{
    Argument::{InPlace, Real, Source},
    BATCH, Call, D, Entry, FLOATS, IN_PLACE, N, OUTER, Param, SIZES, exceeds, newer, x,
};
use crate::{
    Key,
    data::profile,
    keys,
    operand::{Freedom, Operand, TYPE},
};

pub(crate) const fn function(name: &'static str) -> Entry {
    const OPERANDS: &[Operand] = &[x(Freedom::Rows)];
    Entry {
        name,
        keys: &[FLOATS, D, N, BATCH, OUTER, IN_PLACE],
        operands: OPERANDS,
        since: |case| newer(exceeds(case, Freedom::EvenRows), [0, 12, 0]),
        ..Entry::BASE
    }
}

pub(crate) const fn of_positives(name: &'static str) -> Entry {
    const OPERANDS: &[Operand] = &[x(Freedom::Rows).filled_by(profile::positive)];
    Entry { operands: OPERANDS, ..function(name) }
}

/// One of the functions that share the op `UNARY`.
pub(crate) const fn unary(name: &'static str) -> Entry {
    Entry { params: &[Param::Selector], ..function(name) }
}

pub(crate) const LEAKY_RELU: Entry = Entry {
    name: "leaky_relu",
    keys: &[FLOATS, D, N, BATCH, OUTER, Key::real("slope", "0.1", "the factor on negative values"), IN_PLACE],
    operands: &[x(Freedom::EvenRows)],
    params: &[Param::Real("slope")],
    calls: &[Call::new(&[Source(0), Real(0), InPlace])],
    ..Entry::BASE
};

/// `alpha_p x² + beta x` above zero, and `alpha_n (expm1(min(x, eps)) - x) + beta x` below.
pub(crate) const XIELU: Entry = Entry {
    name: "xielu",
    keys: &[
        FLOATS,
        D,
        N,
        BATCH,
        OUTER,
        Key::real("alpha_n", "0.8", "the factor below zero, as the node holds it"),
        Key::real("alpha_p", "1.7", "the factor above zero, as the node holds it"),
        Key::real("beta", "0.5", "the slope at zero"),
        Key::real("eps", "-1e-6", "the most that is passed to expm1"),
    ],
    operands: &[x(Freedom::EvenRows)],
    params: &[Param::Selector, Param::Real("alpha_n"), Param::Real("alpha_p"), Param::Real("beta"), Param::Real("eps")],
    calls: &[Call::new(&[Source(0), Real(1), Real(2), Real(3), Real(4)]).transforming()],
    samples: || vec![keys![], keys![alpha_n = 4.5, alpha_p = 20, eps = -0.25]],
    ..Entry::BASE
};

/// SwiGLU of a gate that is cut at `limit`, and an `up` that is held within it.
pub(crate) const SWIGLU_CLAMP: Entry = Entry {
    name: "swiglu_clamp",
    keys: &[FLOATS, D, N, BATCH, OUTER, Key::number("limit", "7", "where it clamps")],
    operands: &[
        Operand::new("gate", TYPE, SIZES, Freedom::EvenRows),
        Operand::new("up", TYPE, SIZES, Freedom::EvenRows),
    ],
    params: &[Param::Selector, Param::Unused, Param::Unused, Param::Real("limit")],
    calls: &[Call::new(&[Source(0), Source(1), Real(3)])],
    samples: || vec![keys![], keys![limit = 2]],
    ..Entry::BASE
};
