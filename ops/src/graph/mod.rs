//! A computation as ggml sees it: tensors, views of them, and nodes.
//!
//! A case of the table builds one, and so does a recorded node. The reference interprets it, and the ggml backend hands it
//! to a build. Tensors are named by their place in [`Graph::tensors`], and come after those that they use.

mod builder;
mod original;

pub(crate) use builder::Builder;
pub use original::{Content, Original, Owner, Pieces, Place};
use serde::{Deserialize, Serialize};

use crate::{Layout, Op, Problem, elementwise};

/// A node's `op_params`. The table says what each means.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Params(pub [i32; 16]);

impl Params {
    /// All zero.
    pub const NONE: Params = Params([0; 16]);

    /// One that is an integer.
    pub fn int(&self, index: usize) -> i32 {
        self.0[index]
    }

    /// One that is a count.
    pub fn size(&self, index: usize) -> usize {
        self.0[index] as usize
    }

    /// One that is a float.
    pub fn real(&self, index: usize) -> f32 {
        f32::from_bits(self.0[index] as u32)
    }

    /// With another integer at one place.
    pub fn with_int(mut self, index: usize, value: i32) -> Params {
        self.0[index] = value;
        self
    }

    /// With another float at one place.
    pub fn with_real(self, index: usize, value: f32) -> Params {
        self.with_int(index, value.to_bits() as i32)
    }
}

/// One op on some tensors.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Node {
    /// It is one that has a [signature](Op::signature).
    pub op: Op,
    /// In ggml's order.
    pub sources: Vec<Option<usize>>,
    /// As ggml has them.
    pub params: Params,
    /// The tensor in whose memory it writes, unless it has memory of its own.
    pub target: Option<usize>,
    /// For a recorded node on its own build, that build's number for the op. It is then made without a constructor.
    pub raw: Option<i32>,
}

/// Where a tensor comes from.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Origin {
    /// The problem's input in this slot.
    Input(usize),
    /// A copy of that input, gaps included, for nodes to write in.
    Destination(usize),
    /// Part of another tensor's memory.
    View(usize),
    /// It is computed.
    Node(Node),
}

/// One tensor of a graph.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Tensor {
    /// Within the memory of its [owner](Graph::owner).
    pub layout: Layout,
    /// Where it comes from.
    pub origin: Origin,
}

/// A computation with one result.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Graph {
    /// In the order in which they are computed.
    pub tensors: Vec<Tensor>,
    /// The node whose owner's memory is the answer.
    pub result: usize,
}

impl Graph {
    /// The tensor that brought a tensor's memory into being.
    pub fn owner(&self, index: usize) -> usize {
        match self.tensors[index].origin {
            Origin::View(other) | Origin::Node(Node { target: Some(other), .. }) => self.owner(other),
            _ => index,
        }
    }

    /// That of the answer.
    pub fn output(&self) -> Layout {
        let Layout { dtype, parent, .. } = self.tensors[self.owner(self.result)].layout;
        Layout::contiguous(dtype, parent)
    }

    /// Each node with its place.
    pub fn nodes(&self) -> impl Iterator<Item = (usize, &Node)> {
        self.tensors.iter().enumerate().filter_map(|(index, tensor)| match &tensor.origin {
            Origin::Node(node) => Some((index, node)),
            _ => None,
        })
    }

    /// The slot of the input that a tensor is, or is a plain copy of.
    pub fn input_behind(&self, index: usize) -> Option<usize> {
        match &self.tensors[index].origin {
            Origin::Input(slot) => Some(*slot),
            Origin::Node(node) if node.op == Op::Cont => self.input_behind(node.sources[0]?),
            _ => None,
        }
    }
}

impl Problem {
    /// Its graph, unless it is of an op that has a module of its own in the reference and the backends.
    #[doc(hidden)]
    pub fn graph(&self) -> Option<Graph> {
        match (self.case.op(), self.case.original()) {
            (op, Some(original)) if self.case.is_raw => Some(original.graph(op)),
            (Op::Elementwise, _) => Some(elementwise::graph(self)),
            (op, _) => op.spec().entry.map(|entry| entry.graph(&self.case, &self.inputs)),
        }
    }
}
