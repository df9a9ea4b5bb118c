//! What can be told of a graph from its list of tensors.

use std::collections::HashMap;

use conform_ops::{DType, Layout, Op};
use conform_reports::Node;

use super::wire::{self, Tensor};

pub(super) const INPUT: i32 = 1;
pub(super) const OUTPUT: i32 = 2;
/// Builds that have this flag pass over the nodes that lack it.
const COMPUTE: i32 = 16;

/// A node's place in the run, and what reports call it.
#[derive(Debug, Clone)]
pub(crate) struct Site {
    pub node: Node,
    pub op: String,
    pub target: String,
    /// In its graph.
    pub index: usize,
}

impl Site {
    /// What it is known by in every graph. A product and the rope after it often share a name.
    pub fn label(&self) -> String {
        format!("{} {}", self.op, self.node.name)
    }

    pub fn order(&self) -> (u64, usize) {
        (self.node.graph, self.index)
    }
}

/// Our name for one of ggml's ops, or else its own in small letters.
pub(crate) fn op_name(name: &str) -> String {
    let name = name.to_lowercase();
    let op = Op::of_ggml(&name).or_else(|| name.parse().ok());
    op.map_or_else(|| name.trim_start_matches("ggml_op_").to_owned(), |op| op.to_string())
}

/// The name of the tensor that the scheduler's `DEVICE#name#0` is a copy of.
pub(super) fn original(name: &str) -> Option<&str> {
    Some(name.split_once('#')?.1.rsplit_once('#')?.0)
}

impl Tensor {
    /// `None` for a type that we cannot decode.
    pub(super) fn known_type(&self) -> Option<DType> {
        [DType::I32, DType::I64].into_iter().chain(DType::WEIGHTS).find(|dtype| dtype.name() == self.dtype)
    }

    pub(super) fn float(&self, index: usize) -> f32 {
        f32::from_bits(self.params[index] as u32)
    }

    /// Its type, shape and strides, as if it had its memory to itself.
    pub(super) fn layout(&self) -> Option<Layout> {
        Some(Layout { strides: self.strides, ..Layout::contiguous(self.known_type()?, self.shape) })
    }

    pub(super) fn rows(&self) -> usize {
        self.shape[1..].iter().product()
    }
}

pub(super) struct Graph {
    pub listing: wire::Graph,
    /// The nodes that compute something, in order.
    pub computing: Vec<Site>,
    /// For each part that has been added to the listing's tensors: the tap's tensor that holds it, and its offset there.
    parts: HashMap<usize, (usize, usize)>,
}

impl Graph {
    /// `number` counts the graphs of the run.
    pub fn new(listing: wire::Graph, number: u64) -> Graph {
        let mut graph = Graph { listing, computing: Vec::new(), parts: HashMap::new() };
        let nodes = &graph.listing.tensors[..graph.listing.nodes];
        let has_flag = nodes.iter().any(|node| node.flags & COMPUTE != 0);
        let (mut layer, mut namesakes, mut computing) = (None, HashMap::<_, usize>::new(), Vec::new());
        for (index, tensor) in nodes.iter().enumerate() {
            let weight = graph.weight_of(tensor);
            let of_weight = weight.and_then(|name| name.strip_prefix("blk.")?.split('.').next()?.parse().ok());
            let named = tensor.name.split(' ').next().and_then(|name| name.rsplit_once('-')?.1.parse().ok());
            // A node with no name of its own belongs to the layer that it comes in.
            layer = if tensor.name.starts_with("result_") { None } else { of_weight.or(named).or(layer) };
            let is_view = ["NONE", "VIEW", "RESHAPE", "PERMUTE", "TRANSPOSE"].contains(&&tensor.op[..]);
            if is_view || tensor.span == 0 || (has_flag && tensor.flags & COMPUTE == 0) {
                continue;
            }
            let op = op_name(&tensor.op);
            let count = namesakes.entry((&tensor.name, op.clone())).or_default();
            *count += 1;
            let name = if *count > 1 { format!("{} #{count}", tensor.name) } else { tensor.name.clone() };
            // Weights in a layout of their own have kernels of their own.
            let layout = graph
                .source(tensor, 0)
                .map(|source| &source.buffer)
                .filter(|_| tensor.backend == "CPU" && op.starts_with("mul_mat"));
            let device = layout.filter(|buffer| Graph::is_layout(buffer)).unwrap_or(&tensor.backend);
            let node = Node { name, weight: weight.map(str::to_owned), layer, graph: number, headroom: None };
            computing.push(Site { node, op, target: format!("ggml:{device}"), index });
        }
        graph.computing = computing;
        graph
    }

    /// Whether a buffer keeps weights in a layout of its own.
    pub fn is_layout(buffer: &str) -> bool {
        ["REPACK", "AARCH64", "AMX", "KLEIDI", "SPACEMIT", "_Split"].iter().any(|word| buffer.contains(word))
    }

    pub fn is_divided(&self) -> bool {
        self.listing.tensors.iter().any(|tensor| tensor.buffer.starts_with(wire::DIVIDED))
    }

    pub fn tensor(&self, index: usize) -> &Tensor {
        &self.listing.tensors[index]
    }

    /// The tap's tensor that holds a tensor's bytes, and the offset of the first.
    pub fn place(&self, index: usize) -> (usize, usize) {
        self.parts.get(&index).copied().unwrap_or((index, 0))
    }

    /// Adds a tensor that lies within another, so many bytes on, and gives its index.
    pub fn add_part(&mut self, whole: usize, skipped: usize, part: Tensor) -> usize {
        let ((holder, start), index) = (self.place(whole), self.listing.tensors.len());
        self.parts.insert(index, (holder, start + skipped));
        self.listing.tensors.push(Tensor { span: part.span - skipped, offset: part.offset + skipped, ..part });
        index
    }

    pub fn drop_parts(&mut self) {
        self.listing.tensors.truncate(self.listing.tensors.len() - self.parts.len());
        self.parts.clear();
    }

    /// The sources that a node reads, which leaves out one that only says where it writes.
    pub fn reads(&self, node: &Tensor) -> impl Iterator<Item = usize> + use<> {
        let destination = [("SET_ROWS", 2), ("CPY", 1)].iter().find(|(op, _)| *op == node.op).map(|(_, slot)| *slot);
        let slots = node.sources.into_iter().enumerate();
        slots
            .filter(move |(slot, source)| *source != usize::MAX && Some(*slot) != destination)
            .map(|(_, source)| source)
    }

    /// If a tensor is the scheduler's copy, those that it can be a copy of for this node. Names need not be unique.
    pub fn originals(&self, copy: usize, reader: usize) -> Vec<usize> {
        let copy = self.tensor(copy);
        let Some(name) = original(&copy.name).filter(|_| copy.op == "NONE") else { return Vec::new() };
        let is_original = |index: &usize| {
            let other = self.tensor(*index);
            (&other.name[..], other.shape, &other.dtype) == (name, copy.shape, &copy.dtype)
        };
        (0..reader).chain(self.listing.nodes..self.listing.tensors.len()).filter(is_original).collect()
    }

    pub fn source(&self, node: &Tensor, slot: usize) -> Option<&Tensor> {
        self.listing.tensors.get(node.sources[slot])
    }

    /// The name in the model's file of the tensor that holds these bytes, or that they were copied from.
    pub fn weight_name(&self, tensor: &Tensor) -> Option<&str> {
        let owner = self.tensor(tensor.owner);
        let copied = original(&owner.name).filter(|name| name.ends_with(".weight") || name.ends_with(".bias"));
        copied.or(owner.is_weight.then_some(&owner.name))
    }

    fn weight_of(&self, node: &Tensor) -> Option<&str> {
        (0..node.sources.len()).filter_map(|slot| self.source(node, slot)).find_map(|source| self.weight_name(source))
    }

    /// As many as its first look-up of embeddings has ids.
    pub fn tokens(&self) -> u64 {
        let mut nodes = self.listing.tensors[..self.listing.nodes].iter();
        let embedded = nodes.find(|node| node.op == "GET_ROWS" && self.weight_of(node).is_some());
        embedded.map_or(1, |node| node.rows().max(1) as u64)
    }

    /// For each node, the copies from other devices that it is the first to read, each with its original.
    pub fn copies(&self) -> HashMap<usize, Vec<(usize, usize)>> {
        let (mut copies, mut seen) = (HashMap::<_, Vec<_>>::new(), vec![false; self.listing.tensors.len()]);
        for site in &self.computing {
            for index in self.tensor(site.index).sources.into_iter().filter(|index| *index != usize::MAX) {
                if !std::mem::replace(&mut seen[index], true)
                    && let [only] = self.originals(index, site.index)[..]
                    && only < site.index
                {
                    copies.entry(site.index).or_default().push((index, only));
                }
            }
        }
        copies
    }
}
