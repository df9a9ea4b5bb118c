//! A copy changes nothing.

use std::sync::OnceLock;

use conform_ops::{Input, Layout, Problem};

use super::Oracle;
use crate::{
    Class, Judgement, decode,
    judge::{Leeway, Limits},
    precision::exact,
};

const AXES: [&str; 4] = ["column", "row", "", ""];

/// The values are decoded only for an answer that has other bytes.
struct Copied {
    problem: Problem,
    limits: OnceLock<Vec<Limits>>,
}

pub(super) fn oracle(problem: &Problem) -> impl Oracle + use<> {
    Copied { problem: problem.clone(), limits: OnceLock::new() }
}

fn limits(source: &Input, rounds: usize) -> Vec<Limits> {
    let values = (0..rounds).flat_map(|round| decode::flat(source, round)).map(exact);
    vec![Limits::new("out", source.layout.shape, AXES, values)]
}

impl Copied {
    fn limits(&self) -> &Vec<Limits> {
        self.limits.get_or_init(|| limits(&self.problem.inputs[0], self.problem.rounds()))
    }
}

impl Oracle for Copied {
    fn values(&self) -> Vec<Vec<f64>> {
        self.limits().values()
    }

    fn judge(&self, got: &[Vec<f64>], loosest: Class) -> Judgement {
        self.limits().judge(got, loosest)
    }

    fn leeways(&self) -> Vec<Vec<Leeway>> {
        self.limits().leeways()
    }

    /// The first block speaks for all.
    fn screen(&self, answer: &[&[u8]], loosest: Class) -> Option<Judgement> {
        let (source, dtype) = (&self.problem.inputs[0], self.problem.inputs[0].layout.dtype);
        let mut rounds = answer[0].chunks(source.layout.bytes()).enumerate();
        rounds.all(|(round, bytes)| bytes == source.bytes(round)).then(|| {
            let (layout, bytes) =
                (Layout::contiguous(dtype, [dtype.block_len(), 1, 1, 1]), &answer[0][..dtype.block_bytes()]);
            limits(&Input::new("source", layout, vec![bytes.to_vec()]), 1).judge(&[decode(dtype, bytes)], loosest)
        })
    }
}
