//! Runs a problem on any backend, and checks that nothing changed but its outputs.

use std::{fmt, ops::Range};

use conform_ops::{Input, Output, Problem};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::{Backend, Launch, Refusal};

/// The size of each guard zone: a multiple of every device's alignment.
pub const GUARD_BYTES: usize = 16 << 10;
/// How much of a large input is read back at a time.
const PIECE_BYTES: usize = 256 << 10;

/// One of the three adjacent regions of a slot.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Part {
    /// The guard zone before the tensor.
    Before,
    /// The tensor, with the gaps of its view.
    Tensor,
    /// The guard zone after the tensor.
    After,
}

impl Part {
    /// Where the part lies in a slot whose tensor takes `tensor_bytes`.
    pub fn range(self, tensor_bytes: usize) -> Range<usize> {
        let end = GUARD_BYTES + tensor_bytes;
        match self {
            Part::Before => 0..GUARD_BYTES,
            Part::Tensor => GUARD_BYTES..end,
            Part::After => end..end + GUARD_BYTES,
        }
    }
}

/// Memory that a kernel should have left alone.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Damage {
    /// The name of the tensor, or `None` for a witness.
    pub tensor: Option<String>,
    /// [`Part::Tensor`] if an input itself changed.
    pub part: Part,
    /// From the first changed byte of that part to the last.
    pub bytes: Range<usize>,
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Damage { tensor, bytes: Range { start, end }, .. } = self;
        let Some(tensor) = tensor else {
            return write!(f, "a tensor that has no part in the op changed between bytes {start} and {}", end - 1);
        };
        match self.part {
            Part::Before => {
                let (near, far) = (GUARD_BYTES - end + 1, GUARD_BYTES - start);
                write!(f, "memory changed {near} to {far} bytes before the start of {tensor}")
            }
            Part::Tensor => write!(f, "the input {tensor} changed between bytes {start} and {}", end - 1),
            Part::After => write!(f, "memory changed {} to {end} bytes past the end of {tensor}", start + 1),
        }
    }
}

/// What a backend made of a problem.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Answer {
    /// The bytes of each output, round after round.
    pub outputs: Vec<ByteBuf>,
    /// Empty unless something else changed too.
    pub damage: Vec<Damage>,
}

/// NaN in every float type, so a kernel that reads past a tensor spoils its result. Each slot has its own, so a
/// kernel that carries one slot's guard into another's does not go unseen.
pub(crate) fn guard(slot: usize) -> Vec<u8> {
    [0xE0 | (slot % 32) as u8, 0x7F].repeat(GUARD_BYTES / 2)
}

/// What an output of this size holds before the kernel runs.
pub(crate) fn poison(len: usize) -> Vec<u8> {
    let mut bytes = Output::POISON.to_le_bytes().repeat(len.div_ceil(4));
    bytes.truncate(len);
    bytes
}

/// Computes every round of a problem. A recorded node runs on its own build exactly as it was.
pub fn execute(backend: &mut dyn Backend, problem: &Problem) -> Result<Answer, Refusal> {
    let Some(original) = problem.case.original().filter(|original| backend.has_made(original)) else {
        return execute_as_it_is(backend, problem);
    };
    let answer = execute_as_it_is(backend, &original.expand(problem))?;
    Ok(Answer { outputs: vec![original.answer(&answer.outputs[0]).into()], ..answer })
}

fn execute_as_it_is(backend: &mut dyn Backend, problem: &Problem) -> Result<Answer, Refusal> {
    let mut launch = backend.prepare(problem)?;
    let names = problem.inputs.iter().map(|input| &input.name).chain(problem.outputs.iter().map(|output| &output.name));
    let names: Vec<&String> = names.collect();
    let first_output = problem.inputs.len();
    for slot in 0..names.len() {
        launch.write(slot, Part::Before, &guard(slot))?;
        launch.write(slot, Part::After, &guard(slot))?;
    }

    let poisons: Vec<Vec<u8>> = problem.outputs.iter().map(|output| poison(output.layout.bytes())).collect();
    let mut outputs = vec![ByteBuf::new(); poisons.len()];
    for round in 0..problem.rounds() {
        for (slot, input) in problem.inputs.iter().enumerate().filter(|(_, input)| input.changes_in(round)) {
            if !launch.holds(slot) {
                launch.write(slot, Part::Tensor, input.bytes(round))?;
            }
        }
        for (index, poison) in poisons.iter().enumerate() {
            launch.write(first_output + index, Part::Tensor, poison)?;
        }
        launch.compute()?;
        for (index, output) in outputs.iter_mut().enumerate() {
            let bytes = launch.read(first_output + index, Part::Tensor)?;
            let bytes = bytes.ok_or_else(|| Refusal::Failed("an output cannot be read back".to_owned()))?;
            if round == 0 { *output = bytes.into() } else { output.extend(bytes) }
        }
    }

    let mut damage = Vec::new();
    for (slot, name) in names.into_iter().enumerate() {
        let guard = guard(slot);
        let input =
            problem.inputs.get(slot).filter(|input| !is_intact(launch.as_ref(), slot, input, problem.rounds() - 1));
        let input = input.map(|input| (Part::Tensor, input.bytes(problem.rounds() - 1)));
        for (part, expected) in [(Part::Before, &guard[..]), (Part::After, &guard)].into_iter().chain(input) {
            let changed = launch.read(slot, part)?.and_then(|found| difference(&found, expected));
            damage.extend(changed.map(|bytes| Damage { tensor: Some(name.clone()), part, bytes }));
        }
    }
    Ok(Answer { outputs, damage })
}

/// Whether a large input is seen to be unchanged by reading it back in pieces, which stay in the cache. Backends may keep
/// quantized tensors in a form that they give back only whole.
fn is_intact(launch: &dyn Launch, slot: usize, input: &Input, round: usize) -> bool {
    let (expected, mut found) = (input.bytes(round), Vec::new());
    let tensor = launch.pieces(slot).filter(|_| expected.len() > 4 * PIECE_BYTES && !input.layout.dtype.is_quantized());
    tensor.is_some_and(|tensor| {
        (0..).step_by(PIECE_BYTES).zip(expected.chunks(PIECE_BYTES)).all(|(start, piece)| {
            found.clear();
            tensor.read(start..start + piece.len(), &mut found) && found == piece
        })
    })
}

pub(crate) fn difference(found: &[u8], expected: &[u8]) -> Option<Range<usize>> {
    if found == expected {
        return None;
    }
    let pairs = || found.iter().zip(expected);
    Some(pairs().position(|(a, b)| a != b)?..pairs().rposition(|(a, b)| a != b)? + 1)
}
