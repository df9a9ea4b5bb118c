//! Who computes: our kernels on the CPU, Vulkan, OpenCL and CUDA, and a user's llama.cpp build loaded at run time.
//!
//! A [`Backend`] only places tensors and runs an op. Poisoned outputs, guard zones and rounds are the work of
//! [`execute`], so every backend gets the same checks. This crate never sees the reference.
//!
//! Drivers and kernels abort, hang and corrupt memory: call this crate from a process that you can afford to lose.

mod cpu;
mod cuda;
mod execute;
mod ggml;
mod gpu;
mod opencl;
#[doc(hidden)]
pub mod slabs;
mod target;
mod vulkan;
mod witness;

use std::ops::Range;

use conform_ops::{Case, DType, Op, Problem, graph::Original, rope};
pub use cpu::Planted;
pub use execute::{Answer, Damage, GUARD_BYTES, Part, execute};
pub use ggml::Codec;
#[doc(hidden)]
pub use ggml::{installations, llama, transcript};
use serde::{Deserialize, Serialize};
pub use target::{Discovery, Family, Features, Hardware, Library, Target};
pub use witness::Witnessed;

/// Twice the E2M1 values, which makes them integers.
const FP4: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

/// One device, opened.
pub trait Backend {
    /// Checks that the device takes the problem, and makes room for its tensors.
    fn prepare<'a>(&'a mut self, problem: &'a Problem) -> Result<Box<dyn Launch + 'a>, Refusal>;

    /// Describes the problem to the library, and runs no kernel. If the process dies here, the library has the op in
    /// a form that we do not know, and its kernels are not to blame.
    fn rehearse(&mut self, _problem: &Problem) {}

    /// Whether this is the very build that a node was recorded from.
    #[doc(hidden)]
    fn has_made(&self, _original: &Original) -> bool {
        false
    }

    /// The calls that would hand one round of a problem to a llama.cpp build.
    #[doc(hidden)]
    fn transcribe(&self, _problem: &Problem, _round: usize) -> Result<transcript::Transcript, Refusal> {
        Err(Refusal::Unsupported("only a llama.cpp build can be called without conform".to_owned()))
    }

    /// Puts bytes into device memory of their own, where they stay for as long as the backend is open.
    fn place_witness(&mut self, _bytes: &[u8]) -> Result<(), Refusal> {
        Err(Refusal::Unsupported("this backend keeps no witnesses".to_owned()))
    }

    /// Reads back one of those, counted in the order in which they were placed.
    fn read_witness(&mut self, _index: usize) -> Result<Vec<u8>, Refusal> {
        Err(Refusal::Unsupported("this backend keeps no witnesses".to_owned()))
    }
}

/// A problem whose tensors have their places on a device. Slots count the inputs and then the outputs; each has a
/// guard zone of [`GUARD_BYTES`] directly before it and another directly after.
pub trait Launch {
    /// Fills one part of a slot, whole.
    fn write(&mut self, slot: usize, part: Part, bytes: &[u8]) -> Result<(), Refusal>;

    /// Whether an input is weights that an earlier problem left in place. They are not written again.
    fn holds(&self, _slot: usize) -> bool {
        false
    }

    /// Runs the op and waits for it.
    fn compute(&mut self) -> Result<(), Refusal>;

    /// Reads one part of a slot. `None` if the device keeps it in a form of its own, which outputs never are.
    fn read(&mut self, slot: usize, part: Part) -> Result<Option<Vec<u8>>, Refusal>;

    /// A slot's tensor as one that is written and read in pieces, if its bytes lie on the device as in the problem.
    #[doc(hidden)]
    fn pieces(&self, _slot: usize) -> Option<Box<dyn Pieces + '_>> {
        None
    }
}

/// A tensor on a device. Both functions panic beyond its end.
#[doc(hidden)]
pub trait Pieces {
    fn write(&self, offset: usize, bytes: &[u8]);
    /// Adds them to `bytes`. False if the device keeps them in a form of its own.
    fn read(&self, range: Range<usize>, bytes: &mut Vec<u8>) -> bool;
}

/// Why a backend gave no answer.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    /// The device declines the op, the type or the shape.
    #[error("{0}")]
    Unsupported(String),
    /// We could not try.
    #[error("{0}")]
    Skipped(String),
    /// The device took the problem and then reported an error. It should not be used again.
    #[error("{0}")]
    Failed(String),
}

/// Declines what none of our own backends has a kernel for.
fn refuse_what_we_lack(case: &Case) -> Result<(), Refusal> {
    const OF_GGML: &str = "only llama.cpp builds run this form of the op";
    let has = |keys: &[&str]| case.options().any(|key| keys.contains(&key.name()));
    let reason = match case.op() {
        op if !op.is_of_every_backend() => "only llama.cpp builds run this op",
        _ if case.is_for_ggml_alone() => OF_GGML,
        Op::SetRows
            if !DType::CACHE.contains(&case.types()[0])
                || has(&["outer", "broadcast", "broadcast_outer", "type_x", "view_ids"]) =>
        {
            OF_GGML
        }
        Op::SoftMax if has(&["mask_per"]) => OF_GGML,
        Op::Glu if case.types() == [DType::BF16] => OF_GGML,
        Op::Rope if rope::Params::of(case).mode == rope::Mode::Vision => OF_GGML,
        _ if case.types().into_iter().any(DType::is_foreign) => "our kernels have no decoder for a library's own types",
        _ => return Ok(()),
    };
    Err(Refusal::Unsupported(reason.to_owned()))
}

/// The threads that a CPU target uses for a problem.
fn threads(problem: &Problem) -> usize {
    problem.case.threads().unwrap_or_else(rayon::current_num_threads)
}

/// The size of the tensor in each slot.
fn slot_bytes(problem: &Problem) -> impl Iterator<Item = usize> {
    let inputs = problem.inputs.iter().map(|input| input.layout.bytes());
    inputs.chain(problem.outputs.iter().map(|output| output.layout.bytes()))
}
