//! The judge: compares an answer with the right values under the allowances of each precision class.

mod elements;
mod fit;
mod limits;
mod loss;
mod pattern;
mod pools;
pub(crate) mod range;
mod tolerance;

use std::fmt;

pub(crate) use fit::{Expected, Fit, Pooling};
pub(crate) use limits::{Limits, within_ladder};
pub(crate) use loss::Model;
pub use pattern::Pattern;
pub(crate) use tolerance::Leeway;
pub use tolerance::{Right, Tolerance};

use crate::{Class, precision::Allowance};

/// What the numbers of an answer come to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ruling {
    /// Within the op's precision contract.
    Pass,
    /// A known shortcut lost the result.
    Hazard(Cause),
    /// No legitimate precision explains it.
    Fail(Cause),
}

/// Why an answer is wrong.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Cause {
    /// An operand or a sum left the range of f16.
    F16Overflow,
    /// An operand or a sum was held at ±65504.
    F16Clamp,
    /// The f16 sum of a block of 8-bit activations overflowed.
    BlockSumOverflow,
    /// Values too small for f16 were lost.
    F16Underflow,
    /// An f16 sum grew so large that adding to it changed nothing.
    F16Stall,
    /// The errors are those of a precision class that the contract does not allow here.
    LowPrecision,
    /// Part of the output still holds what it held before the kernel ran.
    UnwrittenOutput,
    /// Nothing that the judge knows fits.
    Unknown,
    /// A few large values set the step of 8-bit activations or queries, and the others were rounded away.
    Q8Rounding,
    /// The result is so sensitive to its operands that rounding them to 16 bits lost it.
    OperandRounding,
    /// A query that sees no key gave NaN, and every other query is right.
    MaskedQuery,
}

impl Cause {
    /// The cause that reports write in this way.
    #[doc(hidden)]
    pub fn named(name: &str) -> Option<Cause> {
        use Cause::*;
        let all =
            [F16Overflow, F16Clamp, BlockSumOverflow, F16Underflow, F16Stall, LowPrecision, UnwrittenOutput, Unknown];
        all.into_iter().chain([Q8Rounding, OperandRounding, MaskedQuery]).find(|cause| cause.to_string() == name)
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Cause::F16Overflow => "f16-overflow",
            Cause::F16Clamp => "f16-clamp",
            Cause::BlockSumOverflow => "block-sum-overflow",
            Cause::F16Underflow => "f16-underflow",
            Cause::F16Stall => "f16-stall",
            Cause::LowPrecision => "low-precision",
            Cause::UnwrittenOutput => "unwritten-output",
            Cause::Unknown => "unknown",
            Cause::Q8Rounding => "q8-rounding",
            Cause::OperandRounding => "operand-rounding",
            Cause::MaskedQuery => "masked-query",
        })
    }
}

/// One of the tests that an answer must pass.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Check {
    /// Each value on its own.
    Element,
    /// The values along the first dimension: a token's outputs, or a row of a state.
    Row,
    /// The values along the second dimension: in a product, those of one row of weights.
    Column,
    /// Square tiles of the first two dimensions.
    Tile,
    /// All values.
    Whole,
    /// The factor by which the answer as a whole is too large or too small.
    Gain,
    /// The error against the size of the result, whatever explains it.
    Loss,
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// One value of an output.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Element {
    /// The name of the output.
    pub tensor: &'static str,
    /// The round in which it was computed.
    pub round: usize,
    /// Its index, first dimension first.
    pub index: [usize; 4],
    /// What the kernel gave.
    pub got: f64,
    /// The right value.
    pub want: f64,
    /// How far apart they may be. If values are wrong only together, this is one's share of their limit.
    pub allowed: f64,
}

/// The judge's account of one answer.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Judgement {
    /// What it comes to.
    pub ruling: Ruling,
    /// The tightest class that explains the errors, if any does.
    pub class: Option<Class>,
    /// The test that came nearest to its limit, or went furthest past it.
    pub check: Check,
    /// That test's error, as a share of the output's RMS. Infinite if the answer is not finite.
    pub error: f64,
    /// That test's limit, in the same unit: under the class met, or else under the whole contract.
    pub limit: f64,
    /// The sum of squared errors over the sum of squared values.
    pub nmse: f64,
    /// The value that is furthest off for its allowance.
    pub worst: Element,
    /// Where the wrong values lie, if some are wrong on their own; or how a pass was checked, if not value by value.
    pub extent: Option<String>,
    /// The form of the errors, if it is a familiar one.
    pub pattern: Option<Pattern>,
}

impl Judgement {
    /// Whether its ruling is milder than another's.
    pub(crate) fn is_milder_than(&self, other: &Judgement) -> bool {
        self.rank().0 < other.rank().0
    }

    fn rank(&self) -> (u8, Option<Class>) {
        match self.ruling {
            Ruling::Pass => (0, self.class),
            Ruling::Hazard(_) => (1, None),
            Ruling::Fail(_) => (2, None),
        }
    }

    /// Of the judgements of an op's outputs, the one that speaks for the op.
    #[doc(hidden)]
    pub fn worst_of(judgements: impl IntoIterator<Item = Judgement>) -> Judgement {
        let excess = |judgement: &Judgement| judgement.error / judgement.limit;
        let order = |a: &Judgement, b: &Judgement| a.rank().cmp(&b.rank()).then(excess(a).total_cmp(&excess(b)));
        judgements.into_iter().max_by(order).expect("an op has an output")
    }
}

/// Finds the first rung of a ladder of classes whose errors the answer's resemble, or failing that the first whose
/// limits it meets. If it meets none, returns its fit to the last rung, which is the whole contract.
fn climb<S: Copy, A: Fn(usize) -> Allowance>(
    expected: &Expected,
    got: &[f64],
    ladder: &[(Class, S)],
    allowances: impl Fn(S) -> A,
) -> Result<(Class, S, Fit), Box<Fit>> {
    let (mut met, mut last) = (None, None);
    for (rung, &(class, shortcuts)) in ladder.iter().enumerate() {
        let allowance = allowances(shortcuts);
        // One wrong value rules a rung out, and a few usually show one.
        let mut glance = (0..got.len()).rev().step_by((got.len() / 64) | 1);
        if rung + 1 < ladder.len() && glance.any(|at| (got[at] - expected.values[at]).abs() > allowance(at).limit()) {
            continue;
        }
        let fit = expected.fit(got, allowance);
        match (fit.passes(), fit.is_typical) {
            (true, true) => return Ok((class, shortcuts, fit)),
            (true, false) => _ = met.get_or_insert((class, shortcuts, fit)),
            (false, _) => last = Some(fit),
        }
    }
    met.ok_or_else(|| Box::new(last.expect("a ladder has a rung")))
}
