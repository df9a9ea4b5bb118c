//! A case with its data: everything a backend or the reference needs.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::{Case, Layout};

/// One input tensor of a problem.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Input {
    /// The name used in reports.
    pub name: String,
    /// Where the elements lie within the bytes.
    pub layout: Layout,
    /// Whether a model would hold this tensor as a weight, which a backend may store in a layout of its own.
    pub is_weight: bool,
    versions: Vec<ByteBuf>,
}

impl Input {
    /// An input with one version for each round, or a single version for all of them.
    ///
    /// # Panics
    /// If there is no version, or one is not the size of the layout's parent.
    pub fn new(name: &str, layout: Layout, versions: Vec<Vec<u8>>) -> Input {
        assert!(!versions.is_empty() && versions.iter().all(|bytes| bytes.len() == layout.bytes()));
        let versions = versions.into_iter().map(ByteBuf::from).collect();
        Input { name: name.to_owned(), layout, is_weight: false, versions }
    }

    /// The same input, marked as a weight.
    pub fn weight(self) -> Input {
        Input { is_weight: true, ..self }
    }

    /// The parent's bytes in a round. Gaps between the rows of a view hold NaN.
    pub fn bytes(&self, round: usize) -> &[u8] {
        &self.versions[round.min(self.versions.len() - 1)]
    }

    /// Whether the bytes must be uploaded before this round.
    pub fn changes_in(&self, round: usize) -> bool {
        round < self.versions.len()
    }
}

/// One output tensor of a problem.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Output {
    /// The name used in reports.
    pub name: String,
    /// Always contiguous.
    pub layout: Layout,
}

impl Output {
    /// What every 32-bit word of an output holds before the kernel runs. It is NaN as an f32 and as two f16 or
    /// bf16 values, and no arithmetic produces its payload.
    pub const POISON: u32 = 0x7FDE_7FAD;

    pub(crate) fn new(name: &str, layout: Layout) -> Output {
        Output { name: name.to_owned(), layout }
    }
}

/// A case with its inputs. It is computed once for each round, on tensors that stay where they are.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Problem {
    /// The op and its parameters.
    pub case: Case,
    /// In the order that the op's module documents.
    pub inputs: Vec<Input>,
    /// In the order that the op's module documents.
    pub outputs: Vec<Output>,
}

impl Problem {
    /// How many times the op runs.
    pub fn rounds(&self) -> usize {
        self.inputs.iter().map(|input| input.versions.len()).max().unwrap_or(1)
    }
}

/// What a case takes over all its rounds. Floats, because a mistyped size may be astronomical.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Cost {
    /// Bytes of inputs and outputs.
    pub bytes: f64,
    /// Values that the reference holds in f64 with their error estimates.
    pub values: f64,
    /// Multiply-adds.
    pub work: f64,
}
