//! From a node to the case that builds it: the reverse of an entry.

use super::{Entry, Param};
use crate::{
    Case, CaseError, Input, Keys, Layout, Op, Problem, Setting, View,
    graph::Params,
    operand::{Shape, Size, Typed},
};

/// A node without its data, as a trace sees it or as a test describes it.
#[derive(Debug, Clone)]
pub struct Outline {
    /// In ggml's order.
    pub sources: Vec<Layout>,
    /// `None` if it is whatever the sources and parameters make it.
    pub result: Option<Layout>,
    /// As ggml has them.
    pub params: Params,
}

/// Why no case builds a node.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Undescribed {
    #[error("conform does not know this form of the op")]
    Form,
    #[error("no case has such types or sizes: {0}")]
    Case(#[from] CaseError),
}

/// Adds the keys that a tensor gives away. The first tensor to have a key decides it.
fn read_shape(mut keys: Keys, Shape(dtype, sizes): Shape, layout: &Layout) -> Keys {
    if let Typed::Of(key) = dtype
        && keys.get(key).is_none()
    {
        keys = keys.with(key, layout.dtype);
    }
    for (size, own) in sizes.into_iter().zip(layout.shape) {
        keys = match size {
            Size::Of(key) if keys.get(key).is_none() => keys.with(key, own),
            Size::Or(key, whole) if keys.get(whole) != Some(&own.value()) => keys.with(key, own),
            _ => keys,
        };
    }
    keys
}

fn read_params(op: Op, entry: &Entry, params: &Params) -> Result<Keys, Undescribed> {
    let mut keys = Keys::default();
    for (index, param) in entry.params.iter().enumerate() {
        keys = match *param {
            Param::Int(key) => keys.with(key, params.int(index)),
            Param::Real(key) => keys.with(key, params.real(index)),
            Param::Choice(key, values) => {
                let place = values.iter().position(|value| *value == params.int(index)).ok_or(Undescribed::Form)?;
                keys.with(key, &op.key(key).map_err(CaseError::from)?.listed()[place])
            }
            Param::From(_) | Param::Selector | Param::Unused => keys,
        };
    }
    Ok(keys)
}

/// Whether a case builds a node of just these types, shapes and parameters.
fn builds(entry: &Entry, case: &Case, outline: &Outline) -> bool {
    let own = |shape: Shape| (shape.dtype(case), shape.sizes(case));
    let theirs = |layout: &Layout| (layout.dtype, layout.shape);
    let params = match entry.params.first() {
        Some(Param::Selector) => outline.params.with_int(0, 0),
        _ => outline.params,
    };
    entry.present(case).map(|operand| own(operand.shape)).eq(outline.sources.iter().map(theirs))
        && outline.result.is_none_or(|result| own(entry.result) == theirs(&result))
        && entry.params(case) == params
}

impl Op {
    /// The case of an op of the table that builds a node on contiguous tensors.
    #[doc(hidden)]
    pub fn describe(self, outline: &Outline) -> Result<Case, Undescribed> {
        let entry = self.spec().entry.filter(|entry| entry.group.is_none()).ok_or(Undescribed::Form)?;
        if outline.sources.len() + usize::from(entry.operands.last().is_some()) < entry.operands.len() {
            return Err(Undescribed::Form);
        }
        let sources = entry.operands.iter().map(|operand| operand.shape).zip(&outline.sources);
        let result = outline.result.iter().map(|layout| (entry.result, layout));
        // An op that repeats its source has the whole sizes in its result.
        let is_whole = |shape: &Shape| !shape.1.iter().any(|size| matches!(size, Size::Or(..)));
        let (wholes, parts): (Vec<_>, Vec<_>) = sources.chain(result).partition(|(shape, _)| is_whole(shape));
        let keys = read_params(self, entry, &outline.params)?;
        let keys = wholes.into_iter().chain(parts).fold(keys, |keys, (shape, layout)| read_shape(keys, shape, layout));
        let case = self.case(&keys.and(&(entry.describe)(outline)))?;
        if builds(entry, &case, outline) { Ok(case) } else { Err(Undescribed::Form) }
    }

    /// The same with the sources' own strides and offsets.
    #[doc(hidden)]
    pub fn describe_with_views(self, outline: &Outline) -> Result<Case, Undescribed> {
        let mut case = self.describe(outline)?;
        for ((name, _), layout) in self.sources().zip(&outline.sources) {
            let view = View::of(layout).ok_or(Undescribed::Form)?;
            case = case.with_view(name, view, &[]).ok_or(Undescribed::Form)?;
        }
        Ok(case)
    }
}

impl Case {
    /// The problem of a case that [`Op::describe`] gave, on a node's own data.
    #[doc(hidden)]
    pub fn on_recorded(self, inputs: Vec<Input>) -> Problem {
        let entry = self.op().spec().entry.expect("only ops of the table are described");
        entry.problem(&self.recorded([]), inputs)
    }
}
