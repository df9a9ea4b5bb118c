//! Products with each token's own experts.

use super::Call;
use crate::cpu::product::{Route, multiply};

pub(super) fn run(call: &Call, out: &mut [f32]) {
    let [w, x, ids] = call.first();
    // Places that share a row of activations: all of a token's, or only one.
    let sharing = ids.layout.shape[0] / x.layout.shape[1];
    multiply(call.kernels, w, x, out, |place| Route { matrix: ids.id(place), token: place / sharing });
}
