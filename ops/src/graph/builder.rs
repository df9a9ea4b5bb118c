//! Puts a case's graph together.

use super::{Graph, Node, Origin, Params, Tensor};
use crate::{Case, DType, Input, Layout, Op};

pub(crate) struct Builder<'a> {
    pub case: &'a Case,
    inputs: &'a [Input],
    tensors: Vec<Tensor>,
}

impl<'a> Builder<'a> {
    pub fn new(case: &'a Case, inputs: &'a [Input]) -> Builder<'a> {
        Builder { case, inputs, tensors: Vec::new() }
    }

    pub fn finish(self, result: usize) -> Graph {
        Graph { tensors: self.tensors, result }
    }

    pub fn layout(&self, tensor: usize) -> Layout {
        self.tensors[tensor].layout
    }

    fn push(&mut self, layout: Layout, origin: Origin) -> usize {
        self.tensors.push(Tensor { layout, origin });
        self.tensors.len() - 1
    }

    fn input(&mut self, name: &str, origin: fn(usize) -> Origin) -> usize {
        let slot = self.inputs.iter().position(|input| input.name == name).expect("the op lists its operands");
        self.push(self.inputs[slot].layout, origin(slot))
    }

    pub fn has(&self, name: &str) -> bool {
        self.inputs.iter().any(|input| input.name == name)
    }

    pub fn operand(&mut self, name: &str) -> usize {
        self.input(name, Origin::Input)
    }

    /// An operand that is written in.
    pub fn destination(&mut self, name: &str) -> usize {
        self.input(name, Origin::Destination)
    }

    /// An operand in the graph allocator's memory, where a model's activations are. Later nodes may be given the same
    /// memory, which is what trips up a fused kernel. A view is left as it is.
    pub fn activation(&mut self, name: &str) -> usize {
        let operand = self.operand(name);
        if self.layout(operand).is_contiguous() { self.apply(Op::Cont, &[operand]) } else { operand }
    }

    /// A view with these strides in dimensions 1 to 3, so many bytes into a tensor.
    pub fn view(&mut self, of: usize, shape: [usize; 4], [s1, s2, s3]: [usize; 3], offset: usize) -> usize {
        let whole = self.layout(of);
        let layout = Layout { shape, strides: [whole.strides[0], s1, s2, s3], offset: whole.offset + offset, ..whole };
        self.push(layout, Origin::View(of))
    }

    /// The elements of a contiguous tensor in another shape, from so many bytes on.
    pub fn part(&mut self, of: usize, shape: [usize; 4], offset: usize) -> usize {
        let [_, strides @ ..] = Layout::contiguous(self.layout(of).dtype, shape).strides;
        self.view(of, shape, strides, offset)
    }

    fn computed(&mut self, op: Op, sources: &[usize], params: Params, layout: Layout, target: Option<usize>) -> usize {
        let sources = sources.iter().copied().map(Some).collect();
        self.push(layout, Origin::Node(Node { op, sources, params, target, raw: None }))
    }

    pub fn node_as(&mut self, op: Op, sources: &[usize], params: Params, dtype: DType, shape: [usize; 4]) -> usize {
        self.computed(op, sources, params, Layout::contiguous(dtype, shape), None)
    }

    /// A node with the type and shape of its first source.
    pub fn node(&mut self, op: Op, sources: &[usize], params: Params) -> usize {
        let Layout { dtype, shape, .. } = self.layout(sources[0]);
        self.node_as(op, sources, params, dtype, shape)
    }

    /// The same with no parameters.
    pub fn apply(&mut self, op: Op, sources: &[usize]) -> usize {
        self.node(op, sources, Params::NONE)
    }

    /// A node that writes in one of its sources.
    pub fn node_in(&mut self, target: usize, op: Op, sources: &[usize], params: Params) -> usize {
        self.computed(op, sources, params, self.layout(target), Some(target))
    }

    pub fn scale(&mut self, x: usize, factor: f32) -> usize {
        self.node(Op::Scale, &[x], Params::NONE.with_real(0, factor))
    }
}
