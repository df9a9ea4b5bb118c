//! What a watched pass can find.

use std::ops::Range;

use conform_reference::unwatched::is_slight;
use conform_reports::{CaseResult, Verdict};

use crate::watch::{Site, graph::Graph, wire::Tensor};

/// What decides which kernel a node runs, sizes aside.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Kernel {
    op: String,
    target: String,
    types: Vec<String>,
}

impl Kernel {
    pub(in crate::watch) fn of(graph: &Graph, site: &Site) -> Kernel {
        let node = graph.tensor(site.index);
        let tensors = graph.reads(node).map(|source| graph.tensor(source)).chain([node]);
        let types = tensors.map(|tensor| tensor.dtype.clone()).collect();
        Kernel { op: node.op.clone(), target: site.target.clone(), types }
    }
}

/// A node that is wrong on its own inputs.
#[derive(Debug, Clone)]
pub(crate) struct WrongNode {
    pub site: Site,
    pub kernel: Kernel,
    pub result: CaseResult,
    /// The largest magnitude that it read or should have written.
    pub peak: f64,
    /// The first position that it got wrong, if it was right at the one before and has been wrong since.
    pub from_position: Option<i32>,
    /// Whether it is wrong only on exact data, the run's own being too coarse to tell.
    pub is_subtle: bool,
    /// How many nodes of other names had the same fault.
    pub others: usize,
}

/// What a tensor is to its model.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Holds {
    Weight,
    /// The KV cache, or a recurrent state.
    State,
    Input,
    Result,
}

impl Holds {
    /// `tensor` must own its memory.
    pub(super) fn of(tensor: &Tensor) -> Holds {
        match tensor.op == "NONE" && !tensor.is_scratch {
            true if tensor.is_weight => Holds::Weight,
            true if tensor.flags & crate::watch::graph::INPUT == 0 => Holds::State,
            _ if tensor.flags & crate::watch::graph::INPUT != 0 => Holds::Input,
            _ => Holds::Result,
        }
    }
}

/// Bytes of a tensor that are not what they should be.
#[derive(Debug, Clone)]
pub(crate) struct Damage {
    pub tensor: String,
    pub holds: Holds,
    /// The name of its buffer.
    pub buffer: String,
    /// From the first wrong byte to the last, or to the ends of their pages if the right bytes were not kept.
    pub bytes: Range<usize>,
    pub span: usize,
    pub graph: usize,
    /// Where it was copied from: the name of a buffer, or nothing for the model's file.
    pub origin: Option<String>,
    /// For a copy, the first node that reads it.
    pub reader: Option<Box<Site>>,
    /// The node that changes it.
    pub writer: Option<Site>,
    /// Whether the right bytes could be put there.
    pub is_mended: bool,
    /// The names of the other tensors that this happened to.
    pub others: Vec<String>,
}

impl Damage {
    pub(super) fn to(tensor: &Tensor, bytes: Range<usize>, graph: usize) -> Damage {
        Damage {
            tensor: tensor.name.clone(),
            holds: Holds::of(tensor),
            buffer: tensor.buffer.clone(),
            bytes,
            span: tensor.span,
            graph,
            origin: None,
            reader: None,
            writer: None,
            is_mended: false,
            others: Vec::new(),
        }
    }
}

#[derive(Debug, Clone)]
pub(crate) enum Fault {
    Kernel(Box<WrongNode>),
    /// It did not arrive whole.
    Transfer(Damage),
    /// It changed, though nothing should have written it.
    Memory(Damage),
}

/// Whether a result is a shortcut's known loss of precision, which healthy builds have too.
pub(super) fn is_rounding(result: &CaseResult) -> bool {
    let cause = result.cause.as_deref().unwrap_or_default();
    result.verdict == Verdict::Hazard && !cause.ends_with("overflow") && !cause.ends_with("clamp")
}

impl Fault {
    pub fn is_rounding(&self) -> bool {
        matches!(self, Fault::Kernel(wrong) if is_rounding(&wrong.result))
    }

    /// Whether it is a real fault of a kernel, but so small that garbage may have another cause.
    pub fn is_slight(&self) -> bool {
        let Fault::Kernel(wrong) = self else { return false };
        !self.is_rounding() && wrong.result.measurement.as_ref().is_some_and(|found| is_slight(found.nmse.sqrt()))
    }

    pub fn graph(&self) -> usize {
        match self {
            Fault::Kernel(wrong) => wrong.site.node.graph as usize,
            Fault::Transfer(damage) | Fault::Memory(damage) => damage.graph,
        }
    }
}

/// From the first byte in which two pieces differ to the last.
pub(super) fn difference(one: &[u8], other: &[u8]) -> Option<Range<usize>> {
    let pairs = || one.iter().zip(other);
    Some(pairs().position(|(a, b)| a != b)?..pairs().rposition(|(a, b)| a != b)? + 1)
}

pub(super) fn shifted(range: Range<usize>, by: usize) -> Range<usize> {
    range.start + by..range.end + by
}

/// Widens a range, if there is one yet, to hold another.
pub(super) fn include(whole: &mut Option<Range<usize>>, part: Range<usize>) {
    *whole = Some(whole.take().map_or(part.clone(), |whole| whole.start.min(part.start)..whole.end.max(part.end)));
}
