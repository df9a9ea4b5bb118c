//! Sums, norms and rankings along rows.

use super::{
    Argument::{Int, Real, RowLength, Source},
    BATCH, Call, D, Entry, IN_PLACE, N, OUTER, Param, SIZES, exceeds, newer, x_f32,
};
use crate::{
    Key,
    data::profile,
    error::require,
    keys,
    operand::{F32, Freedom, I32, ONE, Operand, Shape, Size::Of},
};

pub(super) const EPS: Key = Key::real("eps", "1e-5", "epsilon");
/// A kernel visits each group, be it empty, so billions of them would pass for a hang.
pub(super) const GROUPS: Key = Key::int("groups", 2, 1, 1 << 16, "groups that the third dimension is divided into");

pub(crate) const SUM_ROWS: Entry = Entry {
    name: "sum_rows",
    keys: &[D, N, BATCH, OUTER],
    operands: &[x_f32(Freedom::Rows).filled_by(profile::shifted)],
    result: Shape(F32, [ONE, Of("n"), Of("batch"), Of("outer")]),
    ..Entry::BASE
};

pub(crate) const MEAN: Entry = Entry { name: "mean", ..SUM_ROWS };
pub(crate) const SUM: Entry = Entry { name: "sum", result: Shape(F32, [ONE; 4]), ..SUM_ROWS };
pub(crate) const CUMSUM: Entry = Entry { name: "cumsum", result: Shape(F32, SIZES), ..SUM_ROWS };

/// Takes each row's mean off, and divides by the root of its variance.
pub(crate) const NORM: Entry = Entry {
    name: "norm",
    keys: &[D, N, BATCH, OUTER, EPS, IN_PLACE],
    operands: &[x_f32(Freedom::Any).filled_by(profile::shifted)],
    params: &[Param::Real("eps")],
    result: Shape(F32, SIZES),
    calls: &[Call::new(&[Source(0), Real(0)])],
    check: |case| {
        require(case.number("eps") >= 0.0, || "eps must not be negative")?;
        // A kernel may then take the root of its own rounding error.
        require(case.size("d") > 1 || case.number("eps") >= 1e-5, || "a row of one value needs an eps of 1e-5 or more")
    },
    samples: || vec![keys![], keys![eps = 1e-12], keys![eps = 0.1]],
    since: |case| newer(exceeds(case, Freedom::Rows), [0, 25, 0]),
    ..Entry::BASE
};

/// The same over groups of matrices.
pub(crate) const GROUP_NORM: Entry = Entry {
    name: "group_norm",
    keys: &[D, N, BATCH, OUTER, GROUPS, EPS, IN_PLACE],
    operands: &[x_f32(Freedom::Rows).filled_by(profile::shifted)],
    params: &[Param::Int("groups"), Param::Real("eps")],
    calls: &[Call::new(&[Source(0), Int(0), Real(1)])],
    check: |case| {
        (NORM.check)(case)?;
        // A GPU's kernel lays groups end to end, so a short last one would reach into the next sequence.
        let is_even = case.size("batch").is_multiple_of(case.size("groups"));
        require(is_even || case.size("outer") == 1, || "with outer above 1, batch must be a multiple of groups")
    },
    samples: || vec![keys![batch = 6], keys![batch = 7, groups = 3, eps = 0.1], keys![groups = 1]],
    ..NORM
};

pub(crate) const ARGSORT: Entry = Entry {
    name: "argsort",
    keys: &[D, N, BATCH, OUTER, Key::choice("order", &["descending", "ascending"], "the order")],
    operands: &[x_f32(Freedom::EvenRows)],
    params: &[Param::Choice("order", &[1, 0])],
    result: Shape(I32, SIZES),
    calls: &[Call::new(&[Source(0), Int(0)])],
    ..Entry::BASE
};

/// The places of each row's `k` largest values, in any order.
pub(crate) const TOP_K: Entry = Entry {
    name: "top_k",
    keys: &[D, N, BATCH, OUTER, Key::size("k", 1, "values that are kept").printed()],
    operands: &[x_f32(Freedom::EvenRows)],
    result: Shape(I32, [Of("k"), Of("n"), Of("batch"), Of("outer")]),
    calls: &[Call::new(&[Source(0), RowLength])],
    check: |case| require(case.size("k") <= case.size("d"), || "k must be at most d"),
    // Before that, the function of this name gave a view of a whole sort.
    since: |_| [0, 9, 5],
    samples: || vec![keys![k = 4], keys![k = 1], keys![k = 40], keys![d = 4099, k = 1025]],
    ..Entry::BASE
};

pub(crate) const ARGMAX: Entry = Entry {
    name: "argmax",
    keys: &[D, N],
    operands: &[Operand::new("x", F32, [Of("d"), Of("n"), ONE, ONE], Freedom::EvenRows)],
    result: Shape(I32, [Of("n"), ONE, ONE, ONE]),
    ..Entry::BASE
};
