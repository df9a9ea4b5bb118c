//! Where a kernel that resizes an image may take its samples from.

use super::{Bounded, U_F32, exact};

/// How far a position in the source may be off. It comes from a rounded ratio, a division of 2.5 ulps and two additions.
fn position_error(position: f64) -> f64 {
    10.0 * U_F32 * (position.abs() + 1.0)
}

/// The indices that the nearest sample may have, first and last. If the ratio of the sizes is an f32, a division that is
/// rounded correctly gives a whole position exactly. Otherwise one that is whole may fall on either side.
pub(crate) fn nearest(index: usize, from: usize, to: usize) -> [usize; 2] {
    let (ratio, position) = (to as f64 / from as f64, (index * from) as f64 / to as f64);
    if f64::from(ratio as f32) == ratio {
        return [index * from / to; 2];
    }
    [-1.0, 1.0].map(|side| ((position + side * position_error(position)) as usize).min(from - 1))
}

/// A filter's weight for a sample near a position. No filter is steeper than 1.5. The cubic is a polynomial with terms of
/// up to 12 that cancel, so its seven roundings are absolute.
pub(crate) fn weight(value: f64, position: f64) -> Bounded {
    exact(value).widened(1.5 * position_error(position) + 7.0 * 12.0 * U_F32)
}
