//! What is right: f64 decoders and ops, error models, and the judge.
//!
//! A [`Reference`] is computed once from a problem's tensors and then judges any number of answers. It reads only
//! those tensors, never the name of a data profile: data on which shortcuts lose nothing gets tight limits because
//! the error model sees that it is so. This crate never sees a backend and shares no arithmetic with one.

mod decode;
mod dense;
mod graph;
mod judge;
mod op;
mod precision;

use conform_ops::{DType, Layout, Op, Output, Problem};
pub use decode::decode;
pub use judge::{Cause, Check, Element, Judgement, Pattern, Ruling};
#[doc(hidden)]
pub use judge::{Right, Tolerance};
#[doc(hidden)]
pub use op::mul_mat::is_screened;
pub use precision::Class;
#[doc(hidden)]
pub use precision::{F16_MAX, chance, unwatched};

/// Why no answer to a problem can be judged.
#[doc(hidden)]
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Unjudged {
    #[error("conform has no reference for {0}")]
    NoOracle(Op),
    #[error("an index is out of range")]
    Index,
    #[error("the right answer is not finite")]
    Unbounded,
}

/// The right answer to a problem, with what each precision class may lose of it.
pub struct Reference {
    oracle: Box<dyn op::Oracle>,
    outputs: Vec<Layout>,
    rounds: usize,
    /// Whether its result is a model's, in a type that was meant to hold it. A conversion may well be meant to give infinities.
    must_fit: bool,
}

/// The same judgement, with its true cause if its worst value was never written.
fn with_poison_named(mut judgement: Judgement, answer: &[&[u8]]) -> Judgement {
    let poisoned = |bytes: &&[u8]| bytes.chunks_exact(4).any(|word| word == Output::POISON.to_le_bytes());
    let worst = &judgement.worst;
    let is_like_poison = !worst.want.is_nan() && (worst.got.is_nan() || worst.got == f64::from(Output::POISON));
    if judgement.ruling != Ruling::Pass && is_like_poison && answer.iter().any(poisoned) {
        judgement.ruling = Ruling::Fail(Cause::UnwrittenOutput);
    }
    judgement
}

impl Reference {
    /// Computes the problem in f64.
    ///
    /// # Panics
    /// If its tensors do not fit its op. Those of a generated problem do.
    pub fn new(problem: &Problem) -> Reference {
        Reference::of(problem).unwrap_or_else(|reason| panic!("{}: {reason}", problem.case))
    }

    fn of(problem: &Problem) -> Result<Reference, Unjudged> {
        let oracle = match problem.graph() {
            Some(graph) => graph::oracle(problem, graph)?,
            None => op::oracle(problem)?,
        };
        let outputs = problem.outputs.iter().map(|output| output.layout).collect();
        let must_fit = problem.case.is_recorded() && problem.case.op() != Op::Cpy;
        Ok(Reference { oracle, outputs, rounds: problem.rounds(), must_fit })
    }

    /// The same, unless every answer would pass.
    #[doc(hidden)]
    pub fn checked(problem: &Problem) -> Result<Reference, Unjudged> {
        let reference = Reference::of(problem)?;
        if reference.oracle.is_unbounded() { Err(Unjudged::Unbounded) } else { Ok(reference) }
    }

    /// The right values of each output, round after round. Those that a kernel need not write are NaN.
    pub fn values(&self) -> Vec<Vec<f64>> {
        self.oracle.values()
    }

    /// What each output must meet in one round, for a check that is made elsewhere.
    #[doc(hidden)]
    pub fn tolerances(&self, round: usize) -> Vec<Tolerance> {
        let outputs = self.outputs.iter().zip(self.values()).zip(self.oracle.leeways());
        let tolerance = |((layout, values), leeways): ((&Layout, Vec<f64>), Vec<judge::Leeway>)| {
            let own = round * values.len() / self.rounds..(round + 1) * values.len() / self.rounds;
            Tolerance::new(&values[own.clone()], &leeways[own], layout.shape[0])
        };
        outputs.map(tolerance).collect()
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
        if let Some(judgement) = self.oracle.screen(&answer, loosest) {
            return with_poison_named(judgement, &answer);
        }
        let got: Vec<_> = self.outputs.iter().zip(&answer).map(|(layout, bytes)| decode(layout.dtype, bytes)).collect();
        let judgement = with_poison_named(self.oracle.judge(&got, loosest), &answer);
        if judgement.ruling == Ruling::Pass {
            return judgement;
        }
        match self.pass_but_for_overflow(&got, loosest) {
            // A model's values do not fit the tensor that it keeps them in.
            Some(_) if self.must_fit => Judgement { ruling: Ruling::Hazard(Cause::F16Overflow), ..judgement },
            // Ours do not, which is no fault of the kernel's.
            Some(pass) => pass,
            None => judgement,
        }
    }

    /// The pass of an answer that is wrong only where its own type cannot hold the right values.
    fn pass_but_for_overflow(&self, got: &[Vec<f64>], loosest: Class) -> Option<Judgement> {
        let dtype = Some(self.outputs[0].dtype).filter(|dtype| *dtype != DType::F32 && got.len() == 1)?;
        let mended = precision::storage::without_overflow(dtype, &self.values()[0], &got[0])?;
        Some(self.oracle.judge(&[mended], loosest)).filter(|judgement| judgement.ruling == Ruling::Pass)
    }
}
