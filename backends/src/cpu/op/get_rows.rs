//! Rows of a table, decoded.

use rayon::prelude::*;

use super::{Call, par_rows};
use crate::cpu::tensor::Decoder;

pub(super) fn run(call: &Call, out: &mut [f32]) {
    let [table, ids] = call.first();
    let ([k, m, ..], n) = (table.layout.shape, ids.layout.shape[0]);
    let decoder = || Decoder::new(call.kernels, table);
    par_rows(out, k).for_each_init(decoder, |table, (row, out)| table.read(row / n * m + ids.id(row), 0, out));
}
