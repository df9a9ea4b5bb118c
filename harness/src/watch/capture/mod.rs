//! Turns a node that is about to be computed into a recorded case.

mod attention;
mod products;
mod rows;
mod scans;

use conform_ops::{
    Case, DType, Input, Keys, Layout, Op,
    graph::{Content, Original, Params, Pieces},
    table::{Outline, PREC_Q4, Unknown},
};
use conform_reference::{Unjudged, decode};

use super::{
    gap::Gap,
    graph::Graph,
    link::{Link, dtype},
    original::{self, Taken},
    weights::{Models, Weights},
    wire::Tensor,
};

pub(super) struct Capture {
    /// It is not yet marked as recorded, so that a product's sizes can be changed.
    pub case: Case,
    pub parameters: Vec<(&'static str, f32)>,
    /// A product's first input. The others follow.
    pub weights: Option<Weights>,
    /// They have no gaps.
    pub inputs: Vec<Input>,
    /// The output as the case has it.
    pub output: Layout,
    /// The rows that the node writes, if it does not write all.
    pub written: Option<Pieces>,
    pub original: Option<Original>,
}

impl Capture {
    fn new(case: Case, inputs: Vec<Input>, output: Layout) -> Capture {
        Capture { case, parameters: Vec::new(), weights: None, inputs, output, written: None, original: None }
    }

    fn with(self, parameters: impl IntoIterator<Item = (&'static str, f32)>) -> Capture {
        Capture { parameters: parameters.into_iter().collect(), ..self }
    }

    /// A copy that is to have the same elements as this tensor.
    pub fn of_copy(x: Input) -> Result<Capture, Gap> {
        let outline = Outline { sources: vec![x.layout], result: Some(x.layout), params: Params::NONE };
        let output = x.layout;
        Ok(Capture::new(Op::Cont.describe(&outline)?, vec![x], output))
    }
}

/// The same bytes in another shape.
fn reshaped(input: &Input, shape: [usize; 4]) -> Input {
    Input::new(&input.name, Layout::contiguous(input.layout.dtype, shape), vec![input.bytes(0).to_vec()])
}

fn indices(shape: [usize; 4], values: impl IntoIterator<Item = usize>) -> Input {
    let bytes = values.into_iter().flat_map(|value| (value as i32).to_le_bytes()).collect();
    Input::new("ids", Layout::contiguous(DType::I32, shape), vec![bytes])
}

fn require(holds: bool) -> Result<(), Gap> {
    if holds { Ok(()) } else { Err(Gap::Form) }
}

/// Reads a node's sources, and notes what it took of each.
struct Reader<'a> {
    link: &'a mut Link,
    graph: &'a Graph,
    models: &'a Models,
    node: &'a Tensor,
    output: Layout,
    /// For each source, the name of the input that stands for it, and how.
    taken: Vec<(&'static str, Content)>,
}

impl<'a> Reader<'a> {
    fn source(&self, slot: usize) -> Result<&'a Tensor, Gap> {
        self.graph.source(self.node, slot).ok_or(Gap::Form)
    }

    fn has(&self, slot: usize) -> bool {
        self.source(slot).is_ok()
    }

    fn read(&mut self, slot: usize, name: &'static str) -> Result<Input, Gap> {
        self.source(slot)?;
        self.taken[slot] = (name, Content::Elements);
        self.link.dense(self.graph, self.node.sources[slot], name)
    }

    fn optional(&mut self, slot: usize, name: &'static str) -> Result<Option<Input>, Gap> {
        self.has(slot).then(|| self.read(slot, name)).transpose()
    }

    /// Indices, which the case may number anew.
    fn ids(&mut self, slot: usize) -> Result<Vec<usize>, Gap> {
        let input = self.read(slot, "ids")?;
        self.taken[slot] = ("ids", Content::Bytes(input.bytes(0).to_vec()));
        let index = |id: f64| (0.0..2e9).contains(&id).then_some(id as usize);
        let ids: Option<Vec<usize>> = decode(input.layout.dtype, input.bytes(0)).into_iter().map(index).collect();
        Ok(ids.ok_or(Unjudged::Index)?)
    }

    /// A capture of one of the sixteen ops whose output is the node's own.
    fn capture(&self, op: Op, keys: &Keys, inputs: impl IntoIterator<Item = Input>) -> Result<Capture, Gap> {
        Ok(Capture::new(op.case(keys)?, inputs.into_iter().collect(), self.output))
    }

    /// Any op of the table.
    fn listed(&mut self, op: Op) -> Result<Capture, Gap> {
        let mut inputs = Vec::new();
        for (slot, (name, is_read)) in op.sources().enumerate() {
            let Ok(source) = self.source(slot) else { break };
            if is_read {
                inputs.push(self.read(slot, name)?);
            } else {
                let layout = Layout::contiguous(dtype(source)?, source.shape);
                self.taken[slot] = (name, Content::Nothing);
                inputs.push(Input::new(name, layout, vec![vec![0; layout.bytes()]]));
            }
        }
        let sources = inputs.iter().map(|input| input.layout).collect();
        let outline = Outline { sources, result: Some(self.output), params: Params(self.node.params) };
        Ok(Capture::new(op.describe(&outline)?, inputs, self.output))
    }

    /// Joining a tensor with an empty one copies it.
    fn concat(&mut self) -> Result<Capture, Gap> {
        let is_empty = |slot: usize| self.source(slot).is_ok_and(|source| source.shape.contains(&0));
        match (0..2).find(|&slot| is_empty(slot)) {
            Some(empty) => Capture::of_copy(self.read(1 - empty, "x")?),
            None => self.listed(Op::Concat),
        }
    }

    fn any(&mut self, op: Op) -> Result<Capture, Gap> {
        match op {
            Op::MulMat => self.mul_mat(),
            Op::MulMatId => self.mul_mat_id(),
            Op::FlashAttn => self.flash_attn(),
            Op::SoftMax => self.soft_max(),
            Op::Rope | Op::RopeBack => self.rope(op),
            Op::Gdn => self.gdn(),
            Op::SsmScan => self.ssm_scan(),
            Op::SsmConv => self.ssm_conv(),
            Op::RmsNorm | Op::L2Norm => self.norm(op),
            Op::Glu => self.glu(),
            Op::GetRows => self.get_rows(),
            Op::SetRows => self.set_rows(),
            Op::Concat => self.concat(),
            _ => self.listed(op),
        }
    }
}

/// Checks that the table has every source and parameter of a node.
fn check(graph: &Graph, node: &Tensor, op: Op) -> Result<(), Gap> {
    let slots = (0..node.sources.len()).filter(|&slot| node.sources[slot] != usize::MAX);
    op.signature().ok_or(Gap::NoOracle)?.check(slots, &Params(node.params))?;
    let has_fp4_weights = graph.source(node, 0).and_then(Tensor::known_type).is_some_and(DType::is_fp4);
    if matches!(op, Op::MulMat | Op::MulMatId) && node.params[3] == PREC_Q4 && !has_fp4_weights {
        return Err(Unknown::Param(3).into());
    }
    Ok(())
}

/// Reads a node's inputs, which an op that works in place is about to overwrite.
pub(super) fn capture(link: &mut Link, graph: &Graph, models: &Models, index: usize) -> Result<Capture, Gap> {
    let node = graph.tensor(index);
    let op = Op::of_ggml(&node.op).ok_or(Gap::NoOracle)?;
    check(graph, node, op)?;
    let (output, taken) =
        (Layout::contiguous(dtype(node)?, node.shape), vec![("", Content::Nothing); node.sources.len()]);
    let mut reader = Reader { link, graph, models, node, output, taken };
    let mut capture = reader.any(op)?;

    let names = capture.weights.iter().map(|_| "w").chain(capture.inputs.iter().map(|input| &input.name[..]));
    let slot_of = |name: &str| names.clone().position(|own| own == name);
    let taken: Vec<Taken> = reader.taken.into_iter().map(|(name, content)| (slot_of(name), content)).collect();
    capture.original =
        original::describe(graph, index, &taken, capture.written.clone().map_or(Content::Elements, Content::Pieces));
    Ok(capture)
}
