//! A case with its data: everything a backend or the reference needs.

use std::{borrow::Cow, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::{Case, DType, Layout, data::GAP};

/// One input tensor of a problem.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Input {
    /// The name used in reports.
    pub name: String,
    /// Where the elements lie within the bytes.
    pub layout: Layout,
    /// Whether a model would hold this tensor as a weight, which a backend may store in a layout of its own.
    pub is_weight: bool,
    /// What its model calls it, if it was cut from a recorded node. Backends choose some kernels by that.
    #[doc(hidden)]
    #[serde(skip)]
    pub model_name: Option<String>,
    /// Shared, so that a problem is cheap to clone.
    versions: Arc<Vec<ByteBuf>>,
    /// For a foreign type, each version's values as f32 bytes without gaps. Backends have no use for them.
    #[serde(skip)]
    foreign_values: Vec<Vec<u8>>,
}

impl Input {
    /// An input with one version for each round, or a single version for all of them.
    ///
    /// # Panics
    /// If there is no version, or one is not the size of the layout's parent.
    pub fn new(name: &str, layout: Layout, versions: Vec<Vec<u8>>) -> Input {
        assert!(!versions.is_empty() && versions.iter().all(|bytes| bytes.len() == layout.bytes()));
        let versions = Arc::new(versions.into_iter().map(ByteBuf::from).collect());
        Input {
            name: name.to_owned(),
            layout,
            is_weight: false,
            model_name: None,
            versions,
            foreign_values: Vec::new(),
        }
    }

    /// An input of a foreign type, which has no bytes until [`Problem::encode_foreign`] makes them from `values`.
    pub(crate) fn foreign(name: &str, layout: Layout, values: Vec<Vec<u8>>) -> Input {
        let versions = vec![vec![GAP; layout.bytes()]; values.len()];
        Input { foreign_values: values, ..Input::new(name, layout, versions) }
    }

    /// A row in a round, in a type that we can decode: its own, or for a foreign one what its library made of it.
    pub fn decodable_row(&self, round: usize, row: usize) -> (DType, &[u8]) {
        match self.foreign_values.get(round).or(self.foreign_values.last()) {
            Some(values) => (DType::F32, &values[Layout::contiguous(DType::F32, self.layout.shape).row(row)]),
            None => (self.layout.dtype, &self.bytes(round)[self.layout.row(row)]),
        }
    }

    /// The same input, marked as a weight.
    pub fn weight(self) -> Input {
        Input { is_weight: true, ..self }
    }

    /// The parent's bytes in a round. Gaps between the rows of a view hold NaN.
    pub fn bytes(&self, round: usize) -> &[u8] {
        &self.versions[round.min(self.versions.len() - 1)]
    }

    /// The elements in a round, without gaps.
    #[doc(hidden)]
    pub fn dense(&self, round: usize) -> Cow<'_, [u8]> {
        match self.layout.is_contiguous() {
            true => Cow::Borrowed(self.bytes(round)),
            false => Cow::Owned(self.layout.gather(self.bytes(round))),
        }
    }

    /// The same elements in another layout of their type and shape.
    pub(crate) fn laid_out(&self, layout: Layout) -> Input {
        if layout == self.layout {
            return self.clone();
        }
        let version = |round| {
            let mut parent = vec![GAP; layout.bytes()];
            layout.scatter(&self.dense(round), &mut parent);
            ByteBuf::from(parent)
        };
        Input { layout, versions: Arc::new((0..self.versions.len()).map(version).collect()), ..self.clone() }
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

    /// `layout` must be contiguous.
    pub fn new(name: &str, layout: Layout) -> Output {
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
    /// The input with this name, for those that a case may lack.
    pub fn input(&self, name: &str) -> Option<&Input> {
        self.inputs.iter().find(|input| input.name == name)
    }

    /// Gives the inputs of foreign types their bytes. `codec` gets the type, the length of a row and f32 bytes; it
    /// returns those encoded, and what the encoded bytes decode to as f32 bytes again.
    ///
    /// # Panics
    /// If what it returns has the wrong size.
    pub fn encode_foreign<E>(
        &mut self,
        mut codec: impl FnMut(DType, usize, &[u8]) -> Result<(Vec<u8>, Vec<u8>), E>,
    ) -> Result<(), E> {
        for Input { layout, versions, foreign_values, .. } in &mut self.inputs {
            for (round, values) in foreign_values.iter_mut().enumerate() {
                let (encoded, decoded) = codec(layout.dtype, layout.shape[0], values)?;
                values.copy_from_slice(&decoded);
                let bytes = &mut Arc::make_mut(versions)[round];
                let packed = Layout::contiguous(layout.dtype, layout.shape);
                (0..layout.rows()).for_each(|row| bytes[layout.row(row)].copy_from_slice(&encoded[packed.row(row)]));
            }
        }
        Ok(())
    }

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

impl Cost {
    /// For an op with a few f32 inputs and an output of about this shape, in up to three rounds.
    pub(crate) fn elementwise(shape: [usize; 4], view: &str) -> Cost {
        Cost {
            bytes: 4.0 * Layout::view_bytes(DType::F32, shape, view),
            values: volume(&shape),
            work: 8.0 * volume(&shape),
        }
    }

    /// The cost with one more input, which a foreign type also holds as floats.
    pub(crate) fn with_input(self, dtype: DType, shape: [usize; 4], view: &str) -> Cost {
        let floats = if dtype.is_foreign() { 4.0 * volume(&shape) } else { 0.0 };
        Cost { bytes: self.bytes + Layout::view_bytes(dtype, shape, view) + floats, ..self }
    }
}

/// The product of some sizes, which cannot overflow.
pub(crate) fn volume(sizes: &[usize]) -> f64 {
    sizes.iter().map(|&size| size as f64).product()
}
