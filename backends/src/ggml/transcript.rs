//! The calls with which a problem is handed to a build, written down so that a program without conform can make them.

use std::collections::HashSet;

use conform_ops::{Op, Output, Problem};
use serde::{Deserialize, Serialize};

use super::{
    Ggml,
    api::{Tensor, text},
    context::Context,
    gaps::Gaps,
    op,
};
use crate::Refusal;

/// What a function is given. A tensor is known by a number of its own.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "they are C's")]
pub enum Argument {
    Context,
    Tensor(usize),
    Null,
    Integer(i64),
    Float(f32),
    Bool(bool),
    FourInts([i32; 4]),
    /// One of ggml's constants, by its name.
    Constant(String),
}

/// One thing that is done to a context.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the variants say what each is")]
pub enum Step {
    /// Makes a tensor.
    Make { tensor: usize, function: String, arguments: Vec<Argument> },
    /// Calls a function on one.
    Set { tensor: usize, function: String, argument: Argument },
    /// Takes the tensor that a constructor has made on its way to a view.
    Owner { tensor: usize, view: usize },
    /// Gives one a shape and strides that no constructor would.
    Stride { tensor: usize, shape: [usize; 4], strides: [usize; 4] },
    /// Gives one of a node's parameters these bits.
    Parameter { tensor: usize, index: usize, bits: i32 },
}

/// An input or an output.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Slot {
    /// The tensor that owns its bytes.
    pub tensor: usize,
    /// Its size there.
    pub len: usize,
    /// What it holds at the start, repeated to that size.
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
    /// If the build wants it in another order: the length of its pieces, and the start of each in the problem and here.
    pub pieces: Option<(usize, Vec<(usize, usize)>)>,
}

/// One round of a problem, for one device.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Transcript {
    /// By ggml's name.
    pub device: String,
    /// The file name of the CPU variant that has it, if that is not the usual one.
    pub variant: Option<String>,
    /// The name of the weights' buffer type, if that is not the device's own.
    pub weight_layout: Option<String>,
    /// Whether the weights stay in the host's memory, and the scheduler sends them.
    pub is_offloaded: bool,
    /// For a backend that has some.
    pub threads: usize,
    /// In order.
    pub steps: Vec<Step>,
    /// The nodes to compute, in order.
    pub roots: Vec<usize>,
    /// The inputs, and then the outputs.
    pub slots: Vec<Slot>,
}

/// What can be passed to ggml.
pub(super) trait Written: Copy {
    /// # Safety
    /// A pointer to integers must be to four.
    unsafe fn written(self) -> Argument;
}

macro_rules! written {
    ($($kind:ty: $value:ident => $argument:expr;)*) => {$(
        impl Written for $kind {
            unsafe fn written(self) -> Argument {
                let $value = self;
                $argument
            }
        }
    )*};
}

written! {
    Tensor: tensor => if tensor.is_null() { Argument::Null } else { Argument::Tensor(tensor.addr()) };
    i32: value => Argument::Integer(value.into());
    i64: value => Argument::Integer(value);
    usize: value => Argument::Integer(value as i64);
    f32: value => Argument::Float(value);
    bool: value => Argument::Bool(value);
    // SAFETY: as the caller vouches.
    *const i32: first => Argument::FourInts(unsafe { *first.cast() });
}

/// Leaves out what no root needs, such as the nodes that told one form of an op from another.
fn needed(mut steps: Vec<Step>, ends: impl Iterator<Item = usize>) -> Vec<Step> {
    let mut wanted: HashSet<usize> = ends.collect();
    steps.reverse();
    steps.retain(|step| {
        let (tensor, arguments) = match step {
            Step::Make { tensor, arguments, .. } => (tensor, &arguments[..]),
            Step::Set { tensor, argument, .. } => (tensor, std::slice::from_ref(argument)),
            Step::Owner { tensor, .. } | Step::Stride { tensor, .. } | Step::Parameter { tensor, .. } => {
                (tensor, &[][..])
            }
        };
        let is_needed = wanted.contains(tensor);
        for argument in arguments.iter().filter(|_| is_needed) {
            if let Argument::Tensor(source) = argument {
                wanted.insert(*source);
            }
        }
        is_needed
    });
    steps.reverse();
    steps
}

fn slots(context: &Context, problem: &Problem, outputs: &[Tensor], round: usize) -> Vec<Slot> {
    let api = &context.build.api;
    let owners = context.parents.iter().copied().chain(outputs.iter().map(|output| context.owner(*output)));
    let slot = |(slot, tensor): (usize, Tensor)| {
        // SAFETY: the tensor lives in the context.
        let len = unsafe { (api.nbytes)(tensor) };
        let mapping = context.mappings.get(&slot);
        let seed = context.seed.filter(|_| slot == problem.inputs.len());
        let bytes = match problem.inputs.get(seed.unwrap_or(slot)) {
            Some(input) => {
                let own = input.bytes(round);
                let finite = Gaps::of(&input.layout).map_or_else(|| own.to_vec(), |gaps| gaps.to_device(own));
                mapping.map(|mapping| mapping.image(&finite, len)).unwrap_or(finite)
            }
            None => Output::POISON.to_le_bytes().into(),
        };
        let pieces = mapping.map(|mapping| (mapping.piece_bytes, mapping.pieces.clone()));
        Slot { tensor: tensor.addr(), len, bytes, pieces }
    };
    owners.enumerate().map(slot).collect()
}

impl Ggml {
    /// No kernel runs.
    pub(super) fn transcript(&self, problem: &Problem, round: usize) -> Result<Transcript, Refusal> {
        if problem.case.op() == Op::Copy || !self.remote.is_empty() {
            return Err(Refusal::Skipped("copies between devices, and RPC devices, cannot be written down".to_owned()));
        }
        if self.device.build.is_legacy {
            return Err(Refusal::Skipped("the file would not compile with ik_llama.cpp's headers".to_owned()));
        }
        let mut context = Context::transcribed(self.device.build).with_inputs(problem)?;
        let outputs = op::build(&mut context, problem)?;
        let roots: Vec<usize> = context.roots.borrow().iter().chain(&outputs).map(|root| root.addr()).collect();
        let slots = slots(&context, problem, &outputs, round);
        let mut steps = context.take_steps();
        for (output, slot) in outputs.iter().zip(&slots[problem.inputs.len()..]) {
            let is_made = steps.iter().any(|step| matches!(step, Step::Make { tensor, .. } if *tensor == slot.tensor));
            steps.extend((!is_made).then(|| Step::Owner { tensor: slot.tensor, view: output.addr() }));
        }
        let ends = roots.iter().copied().chain(slots.iter().map(|slot| slot.tensor));
        Ok(Transcript {
            device: self.device.name(),
            variant: self.variant.clone(),
            // SAFETY: the buffer type is the device's, and its name is a C string.
            weight_layout: self
                .weight_layout
                .map(|layout| unsafe { text((self.device.build.api.backend_buft_name)(layout)) }),
            is_offloaded: op::is_offloaded(problem),
            threads: crate::threads(problem),
            steps: needed(steps, ends),
            roots,
            slots,
        })
    }
}
