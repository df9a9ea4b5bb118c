//! A case with its data: everything a backend or the reference needs.

use std::{borrow::Cow, fmt, panic::AssertUnwindSafe, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::{Case, DType, Layout, data::GAP};

/// A view of up to this size is given its gaps at once.
const SPREAD_BYTES: usize = 16 << 20;

/// Makes some rows of an input in a round, without gaps.
type MakeRows = dyn Fn(usize, &[usize]) -> Vec<u8> + Send + Sync;

/// It only reads what it holds, so a panic cannot spoil it.
#[derive(Clone)]
struct Recipe(Arc<AssertUnwindSafe<Box<MakeRows>>>);

impl fmt::Debug for Recipe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Recipe")
    }
}

impl PartialEq for Recipe {
    fn eq(&self, other: &Recipe) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Recipe {}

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
    /// While it has one, its versions are empty.
    #[serde(skip)]
    recipe: Option<Recipe>,
}

impl Input {
    /// An input with one version for each round, or a single version for all of them.
    ///
    /// # Panics
    /// If there is no version, or one is not the size of the layout's parent.
    pub fn new(name: &str, layout: Layout, versions: Vec<Vec<u8>>) -> Input {
        assert!(!versions.is_empty() && versions.iter().all(|bytes| bytes.len() == layout.bytes()));
        Input {
            versions: Arc::new(versions.into_iter().map(ByteBuf::from).collect()),
            ..Input::hollow(name, layout, 0)
        }
    }

    /// An input that has so many versions, and none of their bytes.
    #[doc(hidden)]
    pub fn hollow(name: &str, layout: Layout, versions: usize) -> Input {
        Input {
            name: name.to_owned(),
            layout,
            is_weight: false,
            model_name: None,
            versions: Arc::new(vec![ByteBuf::new(); versions]),
            foreign_values: Vec::new(),
            recipe: None,
        }
    }

    /// Whether its bytes are elsewhere, or are yet to be made.
    #[doc(hidden)]
    pub fn is_hollow(&self) -> bool {
        self.versions[0].len() != self.layout.bytes()
    }

    /// An input whose rows are made when they are asked for.
    pub(crate) fn deferred(
        name: &str,
        layout: Layout,
        versions: usize,
        recipe: impl Fn(usize, &[usize]) -> Vec<u8> + Send + Sync + 'static,
    ) -> Input {
        let recipe = Some(Recipe(Arc::new(AssertUnwindSafe(Box::new(recipe)))));
        Input { recipe, ..Input::hollow(name, layout, versions) }
    }

    /// Some of its rows in a round, without gaps. The elements of a row must be adjacent, unless it is deferred.
    #[doc(hidden)]
    pub fn rows(&self, round: usize, picked: &[usize]) -> Vec<u8> {
        match &self.recipe {
            Some(Recipe(recipe)) => recipe.0(round.min(self.versions.len() - 1), picked),
            None => picked.iter().map(|&row| &self.bytes(round)[self.layout.row(row)]).collect::<Vec<_>>().concat(),
        }
    }

    /// The same input with all its bytes.
    pub(crate) fn made(self) -> Input {
        if self.recipe.is_none() {
            return self;
        }
        let all = Vec::from_iter(0..self.layout.rows());
        let versions = (0..self.versions.len()).map(|round| self.layout.spread(self.rows(round, &all).into()).into());
        Input { versions: Arc::new(versions.collect()), recipe: None, ..self }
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
        if layout == self.layout || self.recipe.is_some() {
            return Input { layout, ..self.clone() };
        }
        let version = |round| ByteBuf::from(layout.spread(self.dense(round)));
        Input { layout, versions: Arc::new((0..self.versions.len()).map(version).collect()), ..self.clone() }
    }

    /// The same, but a large view gets its gaps only once it is [made](Input::made), which in slabs it never is.
    pub(crate) fn sketched_in(self, layout: Layout) -> Input {
        let has_rows = layout.has_whole_rows() && self.layout.has_whole_rows() && !layout.dtype.is_foreign();
        if self.recipe.is_some() || layout == self.layout || layout.bytes() <= SPREAD_BYTES || !has_rows {
            return self.laid_out(layout);
        }
        let (name, versions, is_weight) = (self.name.clone(), self.versions.len(), self.is_weight);
        Input { is_weight, ..Input::deferred(&name, layout, versions, move |round, rows| self.rows(round, rows)) }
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
