//! The memory that a problem takes on a device, and the steps that compute it.

use std::ops::Range;

use conform_ops::{DType, Layout, Problem};

use super::{Arithmetic, Compute, Dispatch};
use crate::{GUARD_BYTES, Refusal};

/// A strided view of one of a plan's buffers.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Tensor {
    /// An index into [`Plan::memory`].
    pub memory: usize,
    pub dtype: DType,
    pub shape: [usize; 4],
    /// Bytes from one index to the next in dimensions 1, 2 and 3.
    pub strides: [usize; 3],
    /// The first byte within the buffer.
    pub start: usize,
}

impl Tensor {
    /// Stands in for an input that a case lacks. Kernels do not read it, so any buffer that they do not write serves.
    pub(super) const ABSENT: Tensor = Tensor { memory: 0, dtype: DType::F32, shape: [0; 4], strides: [0; 3], start: 0 };

    pub fn new(memory: usize, layout: Layout, start: usize) -> Tensor {
        let [_, strides @ ..] = layout.strides;
        Tensor { memory, dtype: layout.dtype, shape: layout.shape, strides, start: start + layout.offset }
    }

    /// A contiguous tensor that starts at an element of this one, which must be contiguous too.
    pub(super) fn part(self, first: usize, shape: [usize; 4]) -> Tensor {
        Tensor::new(self.memory, Layout::contiguous(self.dtype, shape), self.start + self.dtype.row_bytes(first))
    }

    /// The same rows from an element on.
    pub(super) fn skipping(self, elements: usize) -> Tensor {
        Tensor { start: self.start + self.dtype.row_bytes(elements), ..self }
    }

    /// Every index in dimension 1 names the first row.
    pub(super) fn repeated(self) -> Tensor {
        Tensor { strides: [0, self.strides[1], self.strides[2]], ..self }
    }
}

/// One buffer.
#[derive(Debug, Clone, Copy)]
pub(super) enum Memory {
    /// A tensor of this size between its guards, on the target or on the device with this number.
    Slot {
        bytes: usize,
        peer: Option<usize>,
    },
    Scratch {
        bytes: usize,
    },
    Table(&'static [i8]),
}

/// `c = transpose(a) * b` for each matrix of three contiguous tensors of one type: `[k, m]`, `[k, n]` and `[m, n]`.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Gemm {
    pub compute: Compute,
    pub a: Tensor,
    pub b: Tensor,
    pub c: Tensor,
}

/// `K` is a kernel: first its description, and then what a device has made of that.
pub(super) enum Step<K> {
    Run(K),
    Gemm(Box<Gemm>),
    /// These bytes of the first slot go to the second, by the API's own copy or through host memory.
    Copy {
        range: Range<usize>,
        through_host: bool,
    },
}

pub(super) struct Plan<'a> {
    pub problem: &'a Problem,
    pub arithmetic: Arithmetic,
    /// The slots come first.
    pub memory: Vec<Memory>,
    pub steps: Vec<Step<Dispatch>>,
}

impl<'a> Plan<'a> {
    pub fn new(problem: &'a Problem, arithmetic: Arithmetic) -> Plan<'a> {
        let memory = crate::slot_bytes(problem).map(|bytes| Memory::Slot { bytes, peer: None }).collect();
        Plan { problem, arithmetic, memory, steps: Vec::new() }
    }

    /// The first inputs.
    pub fn inputs<const N: usize>(&self) -> [Tensor; N] {
        std::array::from_fn(|slot| Tensor::new(slot, self.problem.inputs[slot].layout, GUARD_BYTES))
    }

    pub fn named(&self, name: &str) -> Option<Tensor> {
        let slot = self.problem.inputs.iter().position(|input| input.name == name)?;
        Some(Tensor::new(slot, self.problem.inputs[slot].layout, GUARD_BYTES))
    }

    pub fn output(&self, index: usize) -> Tensor {
        Tensor::new(self.problem.inputs.len() + index, self.problem.outputs[index].layout, GUARD_BYTES)
    }

    pub fn scratch(&mut self, dtype: DType, shape: [usize; 4]) -> Tensor {
        let layout = Layout::contiguous(dtype, shape);
        self.memory.push(Memory::Scratch { bytes: layout.bytes() });
        Tensor::new(self.memory.len() - 1, layout, 0)
    }

    /// Constant bytes, which kernels read as words.
    pub fn table(&mut self, values: &'static [i8]) -> Tensor {
        self.memory.push(Memory::Table(values));
        Tensor::new(self.memory.len() - 1, Layout::contiguous(DType::I32, [values.len() / 4, 1, 1, 1]), 0)
    }

    pub fn run(&mut self, dispatch: Dispatch) {
        self.steps.push(Step::Run(dispatch));
    }

    /// Kernels number their workgroups with 32 bits.
    pub fn check(&self) -> Result<(), Refusal> {
        let too_large = |step: &Step<Dispatch>| matches!(step, Step::Run(run) if run.workgroups() > i32::MAX as usize);
        match self.steps.iter().any(too_large) {
            true => Err(Refusal::Unsupported("our kernels take fewer than 2^31 workgroups".to_owned())),
            false => Ok(()),
        }
    }
}
