//! Arithmetic on two tensors, or on a tensor and numbers.

use super::{
    Argument::{Real, Source},
    BATCH, Call, D, Entry, FLOATS, IN_PLACE, N, OUTER, Param, SIZES, Y_KEYS, Y_SIZES, x, x_f32,
};
use crate::{
    Case, CaseError, DType, Key, Role,
    data::profile,
    error::require,
    keys,
    operand::{F32, Freedom, I32, ONE, Operand, Shape, Size::Of, Typed},
};

const HALVES: &[DType] = &[DType::F32, DType::F16, DType::BF16];
pub(super) const TYPE_X: Key = Key::dtype("type", DType::F32, HALVES, "type of x and of the result").printed();
pub(super) const TYPE_Y: Key = Key::dtype("type_y", DType::F32, HALVES, "type of y");
pub(super) const Y: Operand = Operand::new("y", Typed::Of("type_y"), Y_SIZES, Freedom::Any);

pub(super) fn check_types(case: &Case) -> Result<(), CaseError> {
    require([DType::F32, case.dtype("type")].contains(&case.dtype("type_y")), || "type_y must be f32 or that of x")
}

/// `x` with `y`, which is repeated to its shape.
pub(crate) const fn binary(name: &'static str) -> Entry {
    const KEYS: &[Key] = &[TYPE_X, TYPE_Y, D, N, BATCH, OUTER, Y_KEYS[0], Y_KEYS[1], Y_KEYS[2], Y_KEYS[3], IN_PLACE];
    const OPERANDS: &[Operand] = &[x(Freedom::Rows), Y];
    const CALLS: &[Call] = &[Call::new(&[Source(0), Source(1)])];
    Entry {
        name,
        keys: KEYS,
        operands: OPERANDS,
        calls: CALLS,
        check: check_types,
        samples: || vec![keys![], keys![r#type = DType::F16, type_y = DType::F16]],
        ..Entry::BASE
    }
}

pub(crate) const DIV: Entry = Entry { operands: &[x(Freedom::Rows), Y.filled_by(profile::nonzero)], ..binary("div") };

pub(super) const USED: Key = Key::size("used", 2, "experts that each token goes to").with_role(Role::Rows).printed();
pub(super) const EXPERTS: Key = Key::size("experts", 8, "experts").printed();
pub(super) const IDS: Operand =
    Operand::new("ids", I32, [Of("used"), Of("n"), ONE, ONE], Freedom::EvenRows).unscaled().filled_by(profile::experts);

/// Adds each expert's bias, a row of `y`, to the rows of `x` that went to it.
pub(crate) const ADD_ID: Entry = Entry {
    name: "add_id",
    keys: &[D, USED, N, EXPERTS],
    operands: &[
        Operand::new("x", F32, [Of("d"), Of("used"), Of("n"), ONE], Freedom::Rows),
        Operand::new("y", F32, [Of("d"), Of("experts"), ONE, ONE], Freedom::EvenRows),
        IDS,
    ],
    result: Shape(F32, [Of("d"), Of("used"), Of("n"), ONE]),
    calls: &[Call::new(&[Source(0), Source(1), Source(2)])],
    ..Entry::BASE
};

/// `scale * x + bias`.
pub(crate) const SCALE: Entry = Entry {
    name: "scale",
    keys: &[
        D,
        N,
        BATCH,
        OUTER,
        Key::real("scale", "0.3", "the factor"),
        Key::real("bias", "0", "what is added"),
        IN_PLACE,
    ],
    operands: &[x_f32(Freedom::Contiguous)],
    params: &[Param::Real("scale"), Param::Real("bias")],
    result: Shape(F32, SIZES),
    calls: &[Call::new(&[Source(0), Real(0)]), Call::named("scale_bias", &[Source(0), Real(0), Real(1)])],
    samples: || vec![keys![], keys![scale = -2.5, bias = 1.25], keys![scale = 0, bias = 0.1], keys![scale = 1e-9]],
    ..Entry::BASE
};

pub(crate) const CLAMP: Entry = Entry {
    name: "clamp",
    keys: &[
        FLOATS,
        D,
        N,
        BATCH,
        OUTER,
        Key::real("min", "-0.7", "the least"),
        Key::real("max", "1.3", "the most"),
        IN_PLACE,
    ],
    operands: &[x(Freedom::EvenRows)],
    params: &[Param::Real("min"), Param::Real("max")],
    calls: &[Call::new(&[Source(0), Real(0), Real(1)])],
    check: |case| require(case.number("min") <= case.number("max"), || "min must be at most max"),
    samples: || vec![keys![], keys![min = 6.1e-5, max = f32::INFINITY], keys![min = f32::NEG_INFINITY, max = 7]],
    ..Entry::BASE
};
