//! Padding, shifts, constants and triangles.

use super::{
    Argument::{self, Int, Real, Source},
    BATCH, Call, D, Entry, FLOATS, IN_PLACE, N, OUTER, Param, SIZES, exceeds, newer, x, x_f32,
};
use crate::{
    Case, Key,
    error::require,
    keys,
    operand::{
        F32, Freedom, ONE, Operand, Shape,
        Size::{self, From, Of},
    },
};

const fn margin(name: &'static str) -> Key {
    Key::int(name, 0, 0, 1 << 24, "what is added at this end of this dimension")
}

fn padded(case: &Case, keys: [&str; 3]) -> usize {
    case.sizes(keys).iter().sum()
}

const BOTH_ENDS: &[Argument] = &[Source(0), Int(0), Int(1), Int(2), Int(3), Int(4), Int(5), Int(6), Int(7)];

pub(crate) const PAD: Entry = Entry {
    name: "pad",
    keys: &[
        D,
        N,
        BATCH,
        OUTER,
        margin("before0"),
        margin("after0"),
        margin("before1"),
        margin("after1"),
        margin("before2"),
        margin("after2"),
        margin("before3"),
        margin("after3"),
        Key::choice("with", &["zeros", "wrap"], "wrap takes the values from the other end"),
    ],
    operands: &[x_f32(Freedom::Any)],
    params: &[
        Param::Int("before0"),
        Param::Int("after0"),
        Param::Int("before1"),
        Param::Int("after1"),
        Param::Int("before2"),
        Param::Int("after2"),
        Param::Int("before3"),
        Param::Int("after3"),
        Param::Choice("with", &[0, 1]),
    ],
    result: Shape(
        F32,
        [
            From(|case| padded(case, ["before0", "d", "after0"])),
            From(|case| padded(case, ["before1", "n", "after1"])),
            From(|case| padded(case, ["before2", "batch", "after2"])),
            From(|case| padded(case, ["before3", "outer", "after3"])),
        ],
    ),
    calls: &[
        Call::new(&[Source(0), Int(1), Int(3), Int(5), Int(7)]),
        Call::named("pad_ext", BOTH_ENDS),
        Call::named("pad_ext_circular", BOTH_ENDS).implying(&[(8, 1)]),
    ],
    check: |case| {
        let ends = [("before0", "d"), ("before1", "n"), ("before2", "batch"), ("before3", "outer")];
        let wraps_once = ends.iter().all(|(before, size)| case.size(before) <= case.size(size));
        require(wraps_once || case.choice("with") == "zeros", || "with=wrap adds at most one whole length before")
    },
    samples: || {
        let both = keys![before0 = 1, after0 = 2, before1 = 1, before2 = 1, after2 = 1, before3 = 1];
        vec![keys![after0 = 3, after1 = 2], keys![after2 = 1, after3 = 1], keys![..both, with = "wrap"], both]
    },
    since: |case| newer(exceeds(case, Freedom::Rows), [0, 12, 0]),
    ..Entry::BASE
};

/// Pads rows with their own mirror images.
pub(crate) const PAD_REFLECT_1D: Entry = Entry {
    name: "pad_reflect_1d",
    keys: &[D, N, BATCH, OUTER, margin("before0"), margin("after0")],
    operands: &[x_f32(Freedom::Contiguous)],
    params: &[Param::Int("before0"), Param::Int("after0")],
    result: Shape(F32, [From(|case| padded(case, ["before0", "d", "after0"])), Of("n"), Of("batch"), Of("outer")]),
    calls: &[Call::new(&[Source(0), Int(0), Int(1)])],
    check: |case| {
        require(case.size("before0").max(case.size("after0")) < case.size("d"), || "the margins must be under d")
    },
    samples: || vec![keys![before0 = 3, after0 = 2], keys![before0 = 39], keys![after0 = 1]],
    ..Entry::BASE
};

const fn shift(name: &'static str) -> Key {
    Key::int(name, 0, -(1 << 24), 1 << 24, "how far this dimension is turned")
}

pub(crate) const ROLL: Entry = Entry {
    name: "roll",
    keys: &[D, N, BATCH, OUTER, shift("shift0"), shift("shift1"), shift("shift2"), shift("shift3")],
    operands: &[x_f32(Freedom::Rows)],
    params: &[Param::Int("shift0"), Param::Int("shift1"), Param::Int("shift2"), Param::Int("shift3")],
    result: Shape(F32, SIZES),
    calls: &[Call::new(&[Source(0), Int(0), Int(1), Int(2), Int(3)])],
    check: |case| {
        let pairs = [("shift0", "d"), ("shift1", "n"), ("shift2", "batch"), ("shift3", "outer")];
        require(
            pairs.iter().all(|(shift, size)| case.int(shift).abs() < case.int(size)),
            || "a shift must be under its size",
        )
    },
    samples: || {
        vec![keys![shift0 = 3], keys![n = 5, batch = 3, outer = 2, shift0 = -1, shift1 = 2, shift2 = -2, shift3 = 1]]
    },
    ..Entry::BASE
};

pub(crate) const FILL: Entry = Entry {
    name: "fill",
    keys: &[FLOATS, D, N, BATCH, OUTER, Key::real("value", "1.5", "what every element becomes"), IN_PLACE],
    operands: &[x(Freedom::Contiguous).unread()],
    params: &[Param::Real("value")],
    calls: &[Call::new(&[Source(0), Real(0)])],
    samples: || vec![keys![], keys![value = 0], keys![value = f32::NEG_INFINITY]],
    ..Entry::BASE
};

/// As ggml counts, in f32.
fn steps(case: &Case) -> usize {
    ((case.number("stop") - case.number("start")) / case.number("step")).ceil() as usize
}

pub(crate) const ARANGE: Entry = Entry {
    name: "arange",
    keys: &[
        Key::real("start", "0", "the first value").printed(),
        Key::real("stop", "33", "the values stay under this").printed(),
        Key::real("step", "1", "from one value to the next").printed(),
    ],
    params: &[Param::Real("start"), Param::Real("stop"), Param::Real("step")],
    result: Shape(F32, [From(steps), ONE, ONE, ONE]),
    calls: &[Call::new(&[Real(0), Real(1), Real(2)])],
    check: |case| require(case.number("step") > 0.0, || "step must be positive"),
    samples: || vec![keys![], keys![start = -3.5, stop = 99, step = 0.4], keys![stop = 1], keys![stop = 65_537]],
    ..Entry::BASE
};

const SQUARES: [Size; 4] = [Of("d"), Of("d"), Of("batch"), Of("outer")];

/// One triangle of each matrix, and zeros.
pub(crate) const TRI: Entry = Entry {
    name: "tri",
    keys: &[
        D,
        BATCH,
        OUTER,
        Key::choice("keep", &["lower", "lower_diag", "upper", "upper_diag"], "the triangle").printed(),
    ],
    operands: &[Operand::new("x", F32, SQUARES, Freedom::Contiguous)],
    params: &[Param::Choice("keep", &[3, 2, 1, 0])],
    result: Shape(F32, SQUARES),
    calls: &[Call::new(&[Source(0), Int(0)])],
    ..Entry::BASE
};

/// A diagonal matrix from each row.
pub(crate) const DIAG: Entry = Entry {
    name: "diag",
    keys: &[D, BATCH, OUTER],
    operands: &[Operand::new("x", F32, [Of("d"), ONE, Of("batch"), Of("outer")], Freedom::Contiguous)],
    result: Shape(F32, SQUARES),
    ..Entry::BASE
};

/// Hides what comes after each token's own place.
pub(crate) const DIAG_MASK_INF: Entry = Entry {
    name: "diag_mask_inf",
    keys: &[D, N, BATCH, OUTER, Key::int("past", 0, 0, 1 << 24, "columns before the first token's"), IN_PLACE],
    operands: &[x_f32(Freedom::Contiguous)],
    params: &[Param::Int("past")],
    result: Shape(F32, SIZES),
    calls: &[Call::new(&[Source(0), Int(0)])],
    samples: || vec![keys![], keys![past = 30]],
    ..Entry::BASE
};
