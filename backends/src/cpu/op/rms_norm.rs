//! Rows divided by their root mean square, and the ops that are fused with that.

use conform_ops::rms_norm::epsilon;
use rayon::prelude::*;

use super::{Call, par_rows};

pub(super) fn run(call: &Call, out: &mut [f32]) {
    let (kernels, [x], eps) = (call.kernels, call.first(), epsilon(call.case()));
    let (d, weight, addend) = (x.layout.shape[0], call.named("weight"), call.named("addend"));
    par_rows(out, d).for_each(|(row, out)| {
        let x = x.floats(row);
        kernels.scale_into(x, 1.0 / (kernels.dot_floats(x, x) / d as f32 + eps).sqrt(), out);
        if let Some(weight) = weight {
            kernels.multiply(out, weight.floats(0));
        }
        if let Some(addend) = addend {
            kernels.add_scaled(out, addend.floats(row), 1.0);
        }
    });
}
