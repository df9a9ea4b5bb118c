//! The online softmax: sums of weights and of weighted values, held relative to the largest logit so far.

use crate::cpu::{Kernels, tensor::Matrix};

/// What some keys have given each query of a block.
pub(super) struct Online {
    /// The largest logit. It starts finite, so that taking it off a hidden key's gives no NaN.
    tops: Vec<f32>,
    weights: Vec<f32>,
    pub values: Matrix,
}

impl Online {
    pub fn new(queries: usize, d_v: usize) -> Online {
        Online { tops: vec![f32::MIN; queries], weights: vec![0.0; queries], values: Matrix::new(queries, d_v) }
    }

    /// Makes room for a logit, and returns the query's new top.
    fn raise(&mut self, kernels: &dyn Kernels, query: usize, logit: f32) -> f32 {
        if logit > self.tops[query] {
            let factor = (std::mem::replace(&mut self.tops[query], logit) - logit).exp();
            self.weights[query] *= factor;
            kernels.scale(self.values.row_mut(query), factor);
        }
        self.tops[query]
    }

    /// Turns a tile's logits into weights and counts them. The caller adds the values under those weights.
    pub fn weigh(&mut self, kernels: &dyn Kernels, query: usize, logits: &mut [f32]) {
        let top = self.raise(kernels, query, kernels.largest(logits));
        self.weights[query] += kernels.exp(logits, top);
    }

    /// Adds what other keys gave.
    pub fn merge(mut self, kernels: &dyn Kernels, other: &Online) -> Online {
        for (query, &top) in other.tops.iter().enumerate() {
            let factor = (top - self.raise(kernels, query, top)).exp();
            self.weights[query] += factor * other.weights[query];
            kernels.add_scaled(self.values.row_mut(query), other.values.row(query), factor);
        }
        self
    }

    /// Writes a query's output, which is zero if it saw no key.
    pub fn finish(&self, kernels: &dyn Kernels, query: usize, sink: Option<f32>, out: &mut [f32]) {
        let total = self.weights[query] + sink.map_or(0.0, |sink| (sink - self.tops[query]).exp());
        kernels.scale_into(self.values.row(query), if total == 0.0 { 0.0 } else { 1.0 / total }, out);
    }
}
