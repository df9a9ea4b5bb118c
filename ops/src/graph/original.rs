//! A recorded node exactly as its build had it, to be replayed there with no constructor.
//!
//! A recorded problem is portable and small: it holds only the rows of a table that were looked up, and only the experts
//! that were used. This says where each of its inputs lay in the real tensors, whose other bytes the node did not read.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Graph, Node, Origin, Params, Tensor};
use crate::{Case, Input, Layout, Op, Output, Problem};

/// Runs of bytes of one length, by their offsets from a tensor's first byte.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the type says what each is")]
pub struct Pieces {
    pub offsets: Vec<usize>,
    pub len: usize,
}

/// How a real tensor's bytes follow from the problem's.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Content {
    /// It has the same elements in the same order.
    Elements,
    /// These parts of it have them.
    Pieces(Pieces),
    /// It has these elements instead: indices, which the problem has numbered anew.
    Bytes(Vec<u8>),
    /// It was not read.
    Nothing,
}

/// A real tensor that has memory of its own.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[allow(missing_docs, reason = "as in `Input`")]
pub struct Owner {
    pub name: String,
    pub layout: Layout,
    pub is_weight: bool,
}

/// A source of the node, or its result.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Place {
    /// Among the owners. `None` is memory that the result has to itself.
    pub owner: Option<usize>,
    /// Within that memory.
    pub layout: Layout,
    /// The problem's input that stands for a source.
    pub input: Option<usize>,
    /// What it holds of that input, or of the problem's output.
    pub content: Content,
}

/// The node.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Original {
    /// ggml's version and commit.
    pub build: String,
    /// The node's own, by which backends know some.
    #[serde(default)]
    pub name: String,
    /// The op's name there, and its number.
    pub op: (String, i32),
    /// All of them, whatever they mean.
    pub params: Params,
    /// The memory that its sources lie in.
    pub owners: Vec<Owner>,
    /// In ggml's order.
    pub sources: Vec<Option<Place>>,
    /// What it writes.
    pub result: Place,
}

impl Place {
    /// The runs of its owner's bytes that its content goes to.
    fn runs(&self) -> Vec<std::ops::Range<usize>> {
        match &self.content {
            Content::Elements | Content::Bytes(_) => self.layout.runs().collect(),
            Content::Pieces(Pieces { offsets, len }) => {
                let starts = offsets.iter().map(|offset| self.layout.offset.saturating_add(*offset));
                starts.map(|start| start..start.saturating_add(*len)).collect()
            }
            Content::Nothing => Vec::new(),
        }
    }

    /// Whether it lies within its memory, and has room for exactly so many bytes of content.
    fn fits(&self, owners: &[Owner], content: usize) -> bool {
        let memory = match self.owner {
            Some(owner) => owners.get(owner).map_or(0, |owner| owner.layout.bytes()),
            None => self.layout.bytes(),
        };
        let content = match &self.content {
            Content::Bytes(bytes) => bytes.len(),
            Content::Nothing => 0,
            Content::Elements | Content::Pieces(_) => content,
        };
        let is_inside = self.layout.end().is_some_and(|end| end <= memory);
        is_inside && {
            let runs = self.runs();
            runs.iter().all(|run| run.end <= memory) && runs.iter().map(|run| run.len()).sum::<usize>() == content
        }
    }
}

impl Original {
    /// What tells one build from another. One without a commit says that it is unknown.
    pub fn build_name(version: &str, commit: &str) -> String {
        format!("{version} {}", if commit.is_empty() { "unknown" } else { commit })
    }

    /// Whether it agrees with a problem's tensors. Its layouts must be of sizes that do not overflow.
    pub fn fits(&self, problem: &Problem) -> bool {
        let dense_bytes = |layout: Layout| layout.dtype.row_bytes(layout.elements());
        let fits = |place: &Place| {
            let content = place.input.map_or(Some(0), |slot| Some(dense_bytes(problem.inputs.get(slot)?.layout)));
            content.is_some_and(|content| place.fits(&self.owners, content))
        };
        self.sources.len() <= 10
            && self.sources.iter().flatten().all(fits)
            && self.result.fits(&self.owners, problem.outputs[0].layout.bytes())
    }

    pub(super) fn graph(&self, op: Op) -> Graph {
        let whole = |(slot, owner): (usize, &Owner)| {
            let is_written = self.result.owner == Some(slot);
            Tensor {
                layout: owner.layout,
                origin: if is_written { Origin::Destination(slot) } else { Origin::Input(slot) },
            }
        };
        let mut tensors: Vec<Tensor> = self.owners.iter().enumerate().map(whole).collect();
        let is_view = |place: &Place| place.owner.is_some_and(|owner| self.owners[owner].layout != place.layout);
        let result = tensors.len() + self.sources.iter().flatten().filter(|place| is_view(place)).count();
        let mut source = |place: &Place| match place.owner {
            Some(owner) if is_view(place) => {
                tensors.push(Tensor { layout: place.layout, origin: Origin::View(owner) });
                tensors.len() - 1
            }
            // A cast has itself as its second source.
            owner => owner.unwrap_or(result),
        };
        let sources = self.sources.iter().map(|place| place.as_ref().map(&mut source)).collect();
        let node = Node { op, sources, params: self.params, target: self.result.owner, raw: Some(self.op.1) };
        tensors.push(Tensor { layout: self.result.layout, origin: Origin::Node(node) });
        Graph { tensors, result }
    }

    /// The problem whose inputs are the real tensors, with zeros where the node read nothing.
    pub fn expand(&self, problem: &Problem) -> Problem {
        let mut memories: Vec<Vec<u8>> = self.owners.iter().map(|owner| vec![0; owner.layout.bytes()]).collect();
        for place in self.sources.iter().flatten() {
            let Some(owner) = place.owner else { continue };
            let dense = place.input.map(|slot| problem.inputs[slot].dense(0)).unwrap_or_default();
            let mut rest = if let Content::Bytes(bytes) = &place.content { &bytes[..] } else { &dense[..] };
            for run in place.runs() {
                let taken = rest.split_off(..run.len()).expect("it fits the problem");
                memories[owner][run].copy_from_slice(taken);
            }
        }
        let input = |(owner, bytes): (&Owner, Vec<u8>)| {
            let input = Input::new(&owner.name, owner.layout, vec![bytes]);
            if owner.is_weight { input.weight() } else { input }
        };
        let mut case = problem.case.clone();
        case.is_raw = true;
        let output = Output::new("out", self.graph(case.op()).output());
        Problem { case, inputs: self.owners.iter().zip(memories).map(input).collect(), outputs: vec![output] }
    }

    /// The recorded problem's answer, out of the expanded one's.
    pub fn answer(&self, memory: &[u8]) -> Vec<u8> {
        self.result.runs().into_iter().flat_map(|run| &memory[run]).copied().collect()
    }
}

impl Case {
    /// The node that it was recorded from, unless it has been changed since.
    #[doc(hidden)]
    pub fn original(&self) -> Option<&Original> {
        self.original.as_deref()
    }

    #[doc(hidden)]
    pub fn with_original(mut self, original: Original) -> Case {
        self.original = Some(Arc::new(original));
        self
    }
}
