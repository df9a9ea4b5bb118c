//! What our Vulkan, OpenCL and CUDA backends share.
//!
//! An op's module turns a problem into a [`Plan`]: scratch memory, and the kernels to run over it. A [`Device`] only
//! holds memory, compiles and launches. Each kernel exists twice in `kernels/`: in WGSL, and in the C that OpenCL and
//! CUDA have in common. The declarations of its tensors and parameters are generated from its [`Dispatch`].

pub(crate) mod c;
mod dispatch;
mod launch;
mod op;
mod plan;

use std::ops::Range;

use conform_ops::Problem;
pub(crate) use dispatch::{Binding, Dispatch, LANES, Number, Source};
pub(crate) use plan::{Gemm, Tensor};
use serde::{Deserialize, Serialize};

use crate::{Backend, Launch, Refusal, Target, target::Address};

/// How a target multiplies and adds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Arithmetic {
    Default,
    /// Products and attention keep their sums in f16.
    F16Accumulator,
    /// cuBLAS multiplies the decoded weights.
    Blas(Compute),
}

/// The arithmetic that is asked of cuBLAS.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Compute {
    F32,
    Tf32,
    F16,
}

/// A device with the kernels to run on it: what another process needs to open the same target.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Choice {
    pub index: usize,
    pub arithmetic: Arithmetic,
}

/// The default target of a device, and then one for each variant.
pub(crate) fn with_variants(
    default: Target,
    index: usize,
    address: fn(Choice) -> Address,
    variants: &[Arithmetic],
) -> Vec<Target> {
    let variant = |&arithmetic: &Arithmetic| {
        let suffix = match arithmetic {
            Arithmetic::Default => return default.clone(),
            Arithmetic::F16Accumulator => "f16",
            Arithmetic::Blas(Compute::F32) => "cublas-f32",
            Arithmetic::Blas(Compute::Tf32) => "cublas-tf32",
            Arithmetic::Blas(Compute::F16) => "cublas-f16",
        };
        let address = address(Choice { index, arithmetic });
        Target { device: format!("{}-{suffix}", default.device), is_variant: true, address, ..default.clone() }
    };
    [Arithmetic::Default].iter().chain(variants).map(variant).collect()
}

/// One API's device. Work is done in the order in which it is queued.
pub(crate) trait Device {
    type Buffer;
    /// A compiled kernel with its arguments.
    type Bound;

    fn allocate(&mut self, bytes: usize) -> Result<Self::Buffer, Refusal>;

    /// The same on another device of this API, for a copy.
    fn allocate_on(&mut self, peer: usize, _bytes: usize) -> Result<Self::Buffer, Refusal> {
        Err(Refusal::Unsupported(format!("this API has no copy to or from another device, such as {peer}")))
    }

    fn write(&mut self, buffer: &Self::Buffer, at: usize, bytes: &[u8]) -> Result<(), Refusal>;

    fn read(&mut self, buffer: &Self::Buffer, range: Range<usize>) -> Result<Vec<u8>, Refusal>;

    /// Copies to the same place in another buffer. The range starts at a multiple of 4.
    fn copy(&mut self, from: &Self::Buffer, to: &Self::Buffer, range: Range<usize>) -> Result<(), Refusal>;

    /// `memory` holds the buffers that [`Tensor::memory`] counts.
    fn bind(&mut self, dispatch: &Dispatch, memory: &[Self::Buffer]) -> Result<Self::Bound, Refusal>;

    fn launch(&mut self, kernel: &mut Self::Bound) -> Result<(), Refusal>;

    fn gemm(&mut self, _gemm: &Gemm, _memory: &[Self::Buffer]) -> Result<(), Refusal> {
        Err(Refusal::Unsupported("this API has no BLAS".to_owned()))
    }

    /// Waits for all that is queued.
    fn finish(&mut self) -> Result<(), Refusal>;
}

/// Our kernels on a device.
pub(crate) struct Gpu<D: Device> {
    /// With their sizes. They are dropped before the device.
    witnesses: Vec<(D::Buffer, usize)>,
    device: D,
    choice: Choice,
}

impl<D: Device> Gpu<D> {
    pub fn new(device: D, choice: Choice) -> Gpu<D> {
        Gpu { witnesses: Vec::new(), device, choice }
    }
}

impl<D: Device> Backend for Gpu<D> {
    fn prepare<'a>(&'a mut self, problem: &'a Problem) -> Result<Box<dyn Launch + 'a>, Refusal> {
        let plan = op::plan(problem, self.choice.arithmetic)?;
        Ok(Box::new(launch::Run::new(&mut self.device, self.choice.index, plan)?))
    }

    fn place_witness(&mut self, bytes: &[u8]) -> Result<(), Refusal> {
        let buffer = self.device.allocate(bytes.len())?;
        self.device.write(&buffer, 0, bytes)?;
        self.witnesses.push((buffer, bytes.len()));
        Ok(())
    }

    fn read_witness(&mut self, index: usize) -> Result<Vec<u8>, Refusal> {
        let (buffer, size) = &self.witnesses[index];
        self.device.read(buffer, 0..*size)
    }
}

/// A kernel that a driver's compiler turns down has not been tested, and the fault may well be ours.
pub(crate) fn rejected(dispatch: &Dispatch, log: &str) -> Refusal {
    let lines: Vec<&str> = log.lines().map(str::trim).filter(|line| !line.is_empty()).take(12).collect();
    Refusal::Skipped(format!("the driver could not compile our {} kernel: {}", dispatch.name(), lines.join(" ")))
}

pub(crate) fn out_of_memory(bytes: usize) -> Refusal {
    Refusal::Skipped(format!("the device has no room for {} MiB more", bytes.div_ceil(1 << 20)))
}

/// The kernels that some cases run.
#[cfg(test)]
pub(crate) fn dispatches(cases: &[conform_ops::Case], arithmetic: Arithmetic) -> Vec<Dispatch> {
    let steps = cases.iter().filter_map(|case| op::plan(&case.generate(0), arithmetic).ok().map(|plan| plan.steps));
    let run = |step| if let plan::Step::Run(dispatch) = step { Some(dispatch) } else { None };
    steps.flatten().filter_map(run).collect()
}
