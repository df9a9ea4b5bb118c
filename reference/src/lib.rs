//! What is right: f64 decoders and ops, error models, and the judge.
//!
//! A [`Reference`] is computed once from a problem's tensors and then judges any number of answers. It reads only
//! those tensors, never the name of a data profile: data on which shortcuts lose nothing gets tight limits because
//! the error model sees that it is so. This crate never sees a backend and shares no arithmetic with one.

mod decode;
mod dense;
mod judge;
mod op;
mod precision;

use conform_ops::{Layout, Output, Problem};
pub use decode::decode;
pub use judge::{Cause, Check, Element, Judgement, Pattern, Ruling};
pub use precision::Class;

/// The right answer to a problem, with what each precision class may lose of it.
pub struct Reference {
    oracle: Box<dyn op::Oracle>,
    outputs: Vec<Layout>,
    rounds: usize,
}

impl Reference {
    /// Computes the problem in f64.
    pub fn new(problem: &Problem) -> Reference {
        let outputs = problem.outputs.iter().map(|output| output.layout).collect();
        Reference { oracle: op::oracle(problem), outputs, rounds: problem.rounds() }
    }

    /// The right values of each output, round after round. Those that a kernel need not write are NaN.
    pub fn values(&self) -> Vec<Vec<f64>> {
        self.oracle.values()
    }

    /// The largest magnitude, besides its operands and results, that a kernel may hold in f16: the sum of a block of 8-bit
    /// activations, or attention's sum of values before it is divided. 0 for other ops.
    pub fn largest_intermediate(&self) -> f64 {
        self.oracle.largest_intermediate()
    }

    /// Judges an answer: the bytes of each output, round after round.
    ///
    /// # Panics
    /// If an output is missing or of the wrong size.
    pub fn judge(&self, answer: &[impl AsRef<[u8]>]) -> Judgement {
        self.judge_within(answer, Class::LOOSEST)
    }

    /// The same under a stricter contract: an answer that needs a class past `loosest` has too low a precision.
    pub fn judge_within(&self, answer: &[impl AsRef<[u8]>], loosest: Class) -> Judgement {
        let answer: Vec<&[u8]> = answer.iter().map(AsRef::as_ref).collect();
        let sizes = self.outputs.iter().map(|layout| layout.bytes() * self.rounds);
        assert!(sizes.eq(answer.iter().map(|bytes| bytes.len())), "an answer has the size of the problem's outputs");
        if let Some(pass) = self.oracle.clear(&answer, loosest) {
            return pass;
        }
        let got: Vec<_> = self.outputs.iter().zip(&answer).map(|(layout, bytes)| decode(layout.dtype, bytes)).collect();
        let mut judgement = self.oracle.judge(&got, loosest);
        let poisoned = |bytes: &&[u8]| bytes.chunks_exact(4).any(|word| word == Output::POISON.to_le_bytes());
        let Element { got, want, .. } = judgement.worst;
        let is_like_poison = !want.is_nan() && (got.is_nan() || got == f64::from(Output::POISON));
        if judgement.ruling != Ruling::Pass && is_like_poison && answer.iter().any(poisoned) {
            judgement.ruling = Ruling::Fail(Cause::UnwrittenOutput);
        }
        judgement
    }
}
