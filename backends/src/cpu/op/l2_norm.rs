//! Rows divided by their length.

use conform_ops::l2_norm::epsilon;
use rayon::prelude::*;

use super::{Call, par_rows};

pub(super) fn run(call: &Call, out: &mut [f32]) {
    let (kernels, [x], eps) = (call.kernels, call.first(), epsilon(call.case()));
    par_rows(out, x.layout.shape[0]).for_each(|(row, out)| {
        let x = x.floats(row);
        kernels.scale_into(x, 1.0 / kernels.dot_floats(x, x).sqrt().max(eps), out);
    });
}
