//! Padding, shifts, constants and triangles.

use super::Call;
use crate::precision::{Bounded, exact};

/// A place moved back by so much in each dimension, round the ends of a shape.
fn wrapped(place: [usize; 4], shifts: [i32; 4], shape: [usize; 4]) -> [usize; 4] {
    std::array::from_fn(|axis| (place[axis] as i64 - i64::from(shifts[axis])).rem_euclid(shape[axis] as i64) as usize)
}

pub(super) fn pad(call: &Call) -> Vec<Bounded> {
    let ([x], before) = (call.first(), [0, 2, 4, 6].map(|index| call.params.int(index)));
    let wraps = call.params.int(8) != 0;
    call.each(|place| {
        let is_inside =
            (0..4).all(|axis| place[axis].checked_sub(before[axis] as usize).is_some_and(|at| at < x.shape[axis]));
        if wraps || is_inside { x.at(wrapped(place, before, x.shape)) } else { exact(0.0) }
    })
}

pub(super) fn pad_reflect_1d(call: &Call) -> Vec<Bounded> {
    let ([x], before) = (call.first(), call.params.size(0));
    let last = x.shape[0] - 1;
    call.each(|[column, i1, i2, i3]| x.at([last - last.abs_diff(column.abs_diff(before)), i1, i2, i3]))
}

pub(super) fn roll(call: &Call) -> Vec<Bounded> {
    let ([x], shifts) = (call.first(), [0, 1, 2, 3].map(|index| call.params.int(index)));
    call.each(|place| x.at(wrapped(place, shifts, x.shape)))
}

pub(super) fn arange(call: &Call) -> Vec<Bounded> {
    let [start, step] = [0, 2].map(|index| exact(call.params.real(index)));
    call.each(|[index, ..]| start + step * Bounded::constant(index as f64))
}

pub(super) fn tri(call: &Call) -> Vec<Bounded> {
    call.each(|place @ [column, row, ..]| {
        let is_kept = match call.params.int(0) {
            0 => column >= row,
            1 => column > row,
            2 => column <= row,
            _ => column < row,
        };
        if is_kept { call.sources[0].at(place) } else { exact(0.0) }
    })
}

pub(super) fn diag(call: &Call) -> Vec<Bounded> {
    call.each(|[column, row, i2, i3]| if column == row { call.sources[0].at([column, 0, i2, i3]) } else { exact(0.0) })
}

pub(super) fn diag_mask_inf(call: &Call) -> Vec<Bounded> {
    let past = call.params.size(0);
    call.each(
        |place @ [column, row, ..]| {
            if column > past + row { exact(f64::NEG_INFINITY) } else { call.sources[0].at(place) }
        },
    )
}
