//! Sums and norms along rows.

use conform_ops::{Layout, rope::Params};

use super::Call;
use crate::{
    op::{l2_norm, rms_norm, rope},
    precision::{Bounded, exact},
};

pub(super) fn sums(call: &Call) -> impl Iterator<Item = Bounded> {
    call.sources[0].rows().map(|row| Bounded::sum(row.iter().copied()))
}

pub(super) fn cumsum(call: &Call) -> Vec<Bounded> {
    let mut values = Vec::new();
    for (row, whole) in call.sources[0].rows().zip(sums(call)) {
        let mut total = 0.0;
        for x in row {
            total += x.value;
            // No part of a sum can lose more than the whole, and a parallel scan may take one part from another.
            values.push(exact(total).widened(2.0 * whole.error));
        }
    }
    values
}

/// The mean of the squares less the square of the mean is the less accurate way to a variance, and kernels use it.
fn standardized(values: &[Bounded], eps: f32) -> impl Iterator<Item = Bounded> {
    let count = exact(values.len() as f64);
    let mean = Bounded::sum(values.iter().copied()) / count;
    let variance = Bounded::sum(values.iter().map(|&x| x * x)) / count - mean * mean;
    let root = (variance + exact(eps)).sqrt();
    values.iter().map(move |&x| (x - mean) / root)
}

pub(super) fn norm(call: &Call) -> Vec<Bounded> {
    call.sources[0].rows().flat_map(|row| standardized(row, call.params.real(0))).collect()
}

pub(super) fn group_norm(call: &Call) -> Vec<Bounded> {
    let [len, rows, channels, _] = call.shape;
    let images = call.sources[0].data.chunks(len * rows * channels);
    let groups = images.flat_map(|image| image.chunks(len * rows * channels.div_ceil(call.params.size(0))));
    groups.flat_map(|group| standardized(group, call.params.real(1))).collect()
}

pub(super) fn rms_norm(call: &Call) -> Vec<Bounded> {
    call.sources[0].rows().flat_map(|row| rms_norm::normalized(row, call.params.real(0))).collect()
}

pub(super) fn l2_norm(call: &Call) -> Vec<Bounded> {
    call.sources[0].rows().flat_map(|row| l2_norm::normalized(row, call.params.real(0))).collect()
}

pub(super) fn rope(call: &Call) -> Vec<Bounded> {
    let ([x, positions], factors) = (call.first(), call.sources.get(2).map(|factors| factors.numbers()));
    let (mut values, like) = (x.data.clone(), Layout::contiguous(call.dtype, call.shape));
    rope::turn(&Params::of_node(&call.params), &mut values, like, &positions.numbers(), factors.as_deref());
    values
}
