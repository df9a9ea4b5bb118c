//! Batched products, and the additions that are fused with them.

use conform_ops::mul_mat::weight_matrix;
use rayon::prelude::*;

use super::{Call, par_rows};
use crate::cpu::product::{Route, multiply};

pub(super) fn run(call: &Call, out: &mut [f32]) {
    let [w, x] = call.first();
    let (m, n) = (w.layout.shape[1], x.layout.shape[1]);
    multiply(call.kernels, w, x, out, |token| Route { matrix: weight_matrix(w.layout, x.layout, token / n), token });
    let (Some(bias), addend) = (call.named("bias"), call.named("addend")) else { return };
    par_rows(out, m).for_each(|(row, out)| {
        call.kernels.add_scaled(out, bias.floats(0), 1.0);
        if let Some(addend) = addend {
            call.kernels.add_scaled(out, addend.floats(row), 1.0);
        }
    });
}
