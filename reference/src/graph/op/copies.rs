//! Ops that put tensors, or parts of them, together.

use super::{Call, converted, index, places};
use crate::{Unjudged, precision::Bounded};

pub(super) fn concat(call: &Call) -> Vec<Bounded> {
    let ([x, y], axis) = (call.first(), call.params.size(0));
    call.each(|mut place| {
        if place[axis] < x.shape[axis] {
            return x.at(place);
        }
        place[axis] -= x.shape[axis];
        y.at(place)
    })
}

/// `x`, with `y` joined into the part of it that the parameters' strides and offset give.
pub(super) fn part(call: &Call, join: impl Fn(Bounded, Bounded) -> Bounded) -> Vec<Bounded> {
    let [x, y] = call.first();
    let [step1, step2, step3, start] = [0, 1, 2, 3].map(|index| call.params.size(index) / x.dtype.block_bytes());
    let mut values = x.data.clone();
    for ([i0, i1, i2, i3], &new) in places(y.shape).zip(&y.data) {
        let at = start + i0 + i1 * step1 + i2 * step2 + i3 * step3;
        values[at] = join(values[at], new);
    }
    values
}

pub(super) fn get_rows(call: &Call) -> Result<Vec<Bounded>, Unjudged> {
    let ([table, ids], mut values) = (call.first(), Vec::new());
    for ([_, matrix, outer, _], &id) in places(ids.shape).zip(&ids.data) {
        values.extend_from_slice(table.row([index(id, table.shape[1])?, matrix, outer]));
    }
    Ok(values)
}

/// The cache after the write, in its own type.
pub(super) fn set_rows(call: &Call) -> Result<Vec<Bounded>, Unjudged> {
    let ([x, ids, cache], [len, cells, matrices, _]) = (call.first(), call.shape);
    let mut values = cache.data.clone();
    for ([_, token, matrix, outer], row) in places([1, x.shape[1], x.shape[2], x.shape[3]]).zip(x.rows()) {
        let cell = index(ids.repeated([token, matrix, outer, 0]), cells)?;
        let stored = converted(row.to_vec(), x.dtype, call.dtype, len);
        values[len * (cell + cells * (matrix + matrices * outer))..][..len].copy_from_slice(&stored);
    }
    Ok(values)
}
