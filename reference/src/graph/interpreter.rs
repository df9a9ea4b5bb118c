//! One evaluation of a graph. Tensors share memory as they do in ggml, so views and writes in place need no rules.

use conform_ops::{
    DType, Layout, Problem,
    graph::{Graph, Node, Origin},
};

use super::{
    Heavy, op,
    values::{Call, Values, places},
};
use crate::{
    Unjudged, decode,
    precision::{Bounded, Shortcuts, light},
};

/// What the limits of an evaluation allow for.
#[derive(Clone, Copy)]
pub(super) struct Mode {
    pub shortcuts: Shortcuts,
    /// Whether they have the noise of products, and not only their bias.
    pub has_noise: bool,
}

/// Where each element of a tensor is among those of its owner.
fn positions(layout: Layout) -> impl Iterator<Item = usize> {
    let (len, bytes) = (layout.dtype.block_len(), layout.dtype.block_bytes());
    let first = layout.offset / bytes * len;
    // A quantized tensor's elements are next to each other within a row.
    let [_, s1, s2, s3] = layout.strides.map(|stride| stride / bytes * len);
    let s0 = layout.strides[0] / bytes;
    places(layout.shape).map(move |[i0, i1, i2, i3]| first + i0 * s0 + i1 * s1 + i2 * s2 + i3 * s3)
}

pub(super) struct Interpreter<'a> {
    problem: &'a Problem,
    graph: &'a Graph,
    heavy: &'a [(usize, Heavy)],
    round: usize,
    mode: Mode,
    /// For each tensor that owns memory, once that is needed.
    memory: Vec<Option<Vec<Bounded>>>,
}

impl<'a> Interpreter<'a> {
    pub fn new(problem: &'a Problem, graph: &'a Graph, heavy: &'a [(usize, Heavy)], round: usize, mode: Mode) -> Self {
        Interpreter { problem, graph, heavy, round, mode, memory: vec![None; graph.tensors.len()] }
    }

    /// The memory that a tensor lies in.
    fn memory(&mut self, tensor: usize) -> &mut Vec<Bounded> {
        let owner = self.graph.owner(tensor);
        self.memory[owner].get_or_insert_with(|| match self.graph.tensors[owner].origin {
            Origin::Input(slot) | Origin::Destination(slot) => {
                let input = &self.problem.inputs[slot];
                decode::bounded(input.layout.dtype, input.bytes(self.round))
            }
            _ => unreachable!("a node comes before those that read it"),
        })
    }

    fn read(&mut self, tensor: usize) -> Vec<Bounded> {
        let (layout, owner) = (self.graph.tensors[tensor].layout, self.graph.owner(tensor));
        // An input that nothing has written in can be decoded again, as cheaply as it is copied.
        let is_pristine = self.memory[owner].is_none();
        match self.memory(tensor) {
            memory if !layout.is_contiguous() => positions(layout).map(|at| memory[at]).collect(),
            _ if is_pristine => self.memory[owner].take().expect("it has just been decoded"),
            memory => memory.clone(),
        }
    }

    fn call(&mut self, node: &Node, result: Layout) -> Call {
        let mut is_read = node.op.sources().map(|(_, is_read)| is_read);
        let mut source = |tensor: usize| {
            let Layout { dtype, shape, .. } = self.graph.tensors[tensor].layout;
            Values { dtype, shape, data: if is_read.next() == Some(false) { Vec::new() } else { self.read(tensor) } }
        };
        let sources = node.sources.iter().flatten().map(|&tensor| source(tensor)).collect();
        let Layout { dtype, shape, .. } = result;
        Call { op: node.op, params: node.params, sources, dtype, shape, shortcuts: self.mode.shortcuts }
    }

    /// The memory of the graph's result.
    pub fn run(mut self) -> Result<Vec<Bounded>, Unjudged> {
        for (index, node) in self.graph.nodes() {
            let layout = self.graph.tensors[index].layout;
            let mut values = match self.heavy.iter().find(|(own, _)| *own == index) {
                Some((_, heavy)) => heavy.values(self.round, self.mode),
                None => op::evaluate(&self.call(node, layout))?,
            };
            assert_eq!(values.len(), layout.elements(), "{} gives a value for each element", node.op);
            if index != self.graph.result && layout.dtype == DType::F16 {
                values.iter_mut().for_each(|value| *value = light::passed_on(*value, layout.dtype));
            }
            match node.target {
                Some(target) => {
                    let memory = self.memory(target);
                    positions(layout).zip(values).for_each(|(at, value)| memory[at] = value);
                }
                None => self.memory[index] = Some(values),
            }
        }
        Ok(std::mem::take(self.memory(self.graph.result)))
    }
}
