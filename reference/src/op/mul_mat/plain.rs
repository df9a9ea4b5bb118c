//! The values of a product of one matrix, without the sums of its error model.

use conform_ops::Problem;
use rayon::prelude::*;

use super::{
    BATCH, PANEL_ROWS,
    tokens::{Factor, multiply},
};
use crate::{
    decode,
    dense::{LANES, Matrix, side_by_side},
};

pub(super) fn values(problem: &Problem) -> Vec<f64> {
    let (w, x) = (&problem.inputs[0], &problem.inputs[1]);
    let [k, m, ..] = w.layout.shape;
    let rows: Vec<_> =
        (0..problem.rounds()).flat_map(|round| (0..x.layout.rows()).map(move |row| (round, row))).collect();
    let factors: Vec<Factor> = rows.par_chunks(LANES).map(|rows| Factor::new(side_by_side(x, rows))).collect();
    let mut values = vec![0.0; rows.len() * m];
    let mut panels: Vec<Vec<&mut [f64]>> = (0..m.div_ceil(PANEL_ROWS)).map(|_| Vec::new()).collect();
    for token in values.chunks_mut(m) {
        panels.iter_mut().zip(token.chunks_mut(PANEL_ROWS)).for_each(|(panel, part)| panel.push(part));
    }
    panels.par_iter_mut().enumerate().for_each(|(index, places)| {
        let (mut panel, count) = (Matrix::zeros(PANEL_ROWS, k), places[0].len());
        (0..count).for_each(|row| decode::row(w, 0, index * PANEL_ROWS + row, &mut panel.row_mut(row)[..k], &mut []));
        for (factors, places) in factors.chunks(BATCH / LANES).zip(places.chunks_mut(BATCH)) {
            let sums = multiply(&panel, count, factors.iter());
            for (token, place) in places.iter_mut().enumerate() {
                place.iter_mut().zip(&sums[token / LANES]).for_each(|(value, sums)| *value = sums[token % LANES]);
            }
        }
    });
    values
}
