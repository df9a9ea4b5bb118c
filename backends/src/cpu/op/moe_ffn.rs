//! A whole expert layer: routing, three products, and the weighted sum.

use conform_ops::{DType, Layout, moe_route::Params};
use rayon::prelude::*;

use super::{Call, Tensor, moe_route, par_rows};
use crate::cpu::product::{Route, multiply};

pub(super) fn run(call: &Call, out: &mut [f32]) {
    let (kernels, [gate, up, down, x]) = (call.kernels, call.first());
    let ([k, n, ..], ff, used) = (x.layout.shape, down.layout.shape[0], Params::of(call.case()).used);
    let (mut ids, mut weights) = (vec![0; n * used], vec![0.0; n * used]);
    moe_route::run(call, &mut ids, &mut weights);
    let product = |w: Tensor, x: Tensor, sharing: usize| {
        let mut out = vec![0.0; ids.len() * w.layout.shape[1]];
        multiply(kernels, w, x, &mut out, |place| Route { matrix: ids[place] as usize, token: place / sharing });
        out
    };

    let (mut hidden, ups) = (product(gate, x, used), product(up, x, used));
    par_rows(&mut hidden, ff).for_each(|(place, hidden)| {
        kernels.swish(hidden, 1.0, 0.0);
        kernels.multiply(hidden, &ups[place * ff..][..ff]);
    });
    let layout = Layout::contiguous(DType::F32, [ff, used, n, 1]);
    let answers = product(down, Tensor { layout: &layout, bytes: bytemuck::cast_slice(&hidden) }, 1);
    par_rows(out, k).for_each(|(token, out)| {
        out.fill(0.0);
        for place in token * used..(token + 1) * used {
            kernels.add_scaled(out, &answers[place * k..][..k], weights[place]);
        }
    });
}
