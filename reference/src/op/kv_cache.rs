//! Rows that went through a cache, against what went in.

use conform_ops::{Problem, kv_cache};

use super::{Oracle, by_round};
use crate::{
    Class, Judgement, decode,
    judge::{Leeway, Limits},
    precision::{Allowance, storage},
};

struct RoundTrip {
    limits: Vec<Limits>,
    is_rotated: bool,
}

fn length(row: &[f64]) -> f64 {
    row.iter().map(|value| value * value).sum::<f64>().sqrt()
}

pub(super) fn oracle(problem: &Problem) -> impl Oracle + use<> {
    let ([d, heads, ..], dtype) = (problem.outputs[0].layout.shape, problem.case.types()[0]);
    let limits = by_round(problem, ["channel", "head", "token", ""], |round| {
        let [x, ids, cells] = [0, 1, 2].map(|slot| decode::flat(&problem.inputs[slot], round));
        let written =
            |cell: &f64| x.chunks(d * heads).zip(&ids).find(|(_, id)| *id == cell).expect("all are written").0;
        let rows = cells.iter().flat_map(|cell| written(cell).chunks(d));
        rows.flat_map(|row| storage::cached(kv_cache::bits(dtype), row)).collect::<Vec<_>>()
    });
    RoundTrip {
        limits: limits.into_iter().map(Limits::on_row_norms).collect(),
        is_rotated: kv_cache::is_rotated(&problem.case),
    }
}

impl Oracle for RoundTrip {
    fn values(&self) -> Vec<Vec<f64>> {
        self.limits.values()
    }

    fn leeways(&self) -> Vec<Vec<Leeway>> {
        let Limits { expected, .. } = &self.limits[0];
        let any = || vec![expected.values.iter().map(|_| Leeway::of(Allowance::EXCUSED, expected.pooling)).collect()];
        if self.is_rotated { any() } else { self.limits.leeways() }
    }

    fn judge(&self, got: &[Vec<f64>], loosest: Class) -> Judgement {
        if !self.is_rotated {
            return self.limits.judge(got, loosest);
        }
        // Each row is turned back onto the right one, which leaves only its length to be wrong.
        let expected = &self.limits[0].expected;
        let rows = got[0].chunks(expected.shape[0]).zip(expected.values.chunks(expected.shape[0]));
        let turned = rows.flat_map(|(got, want)| {
            let gain = length(got) / length(want);
            want.iter().map(move |value| value * gain)
        });
        self.limits.judge(&[turned.collect()], loosest)
    }
}
