//! Attention in the shape that only latent attention has.
//!
//! There llama.cpp always passes the start of each key as its value, and ggml's tensor-core kernels rely on that: they
//! never read `v`. Other kernels do. So when a case has values of its own, either reading is right.

use std::sync::OnceLock;

use conform_ops::{Input, Layout, Problem, flash_attn::Params};

use super::{Attention, Oracle, attention};
use crate::{Cause, Class, Judgement, Ruling, judge::Leeway};

/// The head sizes of the keys and of the values.
const SHAPE: [usize; 2] = [576, 512];

pub(super) fn applies(problem: &Problem) -> bool {
    let [k, v] = [1, 2].map(|slot| problem.inputs[slot].layout);
    [k.shape[0], v.shape[0]] == SHAPE && !Params::of(&problem.case).is_latent && !k.dtype.is_foreign()
}

pub(super) struct Latent {
    problem: Problem,
    own: Attention,
    from_keys: OnceLock<Attention>,
}

impl Latent {
    pub fn new(problem: &Problem) -> Latent {
        Latent { problem: problem.clone(), own: attention(problem), from_keys: OnceLock::new() }
    }

    fn with_values_from_keys(&self) -> Attention {
        let mut problem = self.problem.clone();
        let (keys, shape) = (&problem.inputs[1], problem.inputs[2].layout.shape);
        problem.inputs[2] = Input::new("v", Layout { shape, ..keys.layout }, vec![keys.bytes(0).to_vec()]);
        attention(&problem)
    }
}

impl Oracle for Latent {
    fn leeways(&self) -> Vec<Vec<Leeway>> {
        self.own.leeways()
    }

    fn values(&self) -> Vec<Vec<f64>> {
        self.own.values()
    }

    fn largest_intermediate(&self) -> f64 {
        self.own.largest_intermediate()
    }

    fn judge(&self, got: &[Vec<f64>], loosest: Class) -> Judgement {
        let own = self.own.judge(got, loosest);
        if own.ruling == Ruling::Pass {
            return own;
        }
        let mut other = self.from_keys.get_or_init(|| self.with_values_from_keys()).judge(got, loosest);
        if other.ruling == Ruling::Fail(Cause::Unknown) || own.is_milder_than(&other) {
            return own;
        }
        let note = "judged with v read from k, as latent attention allows";
        other.extent = Some(other.extent.map_or_else(|| note.to_owned(), |extent| format!("{extent}; {note}")));
        other
    }
}
