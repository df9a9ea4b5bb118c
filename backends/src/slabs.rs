//! Runs a problem whose tensors come and go in pieces, with the checks of [`execute`](crate::execute).

use std::ops::Range;

use conform_ops::{Layout, Problem};
use xxhash_rust::xxh3::xxh3_64;

use crate::{
    Backend, Damage, Launch, Part, Refusal,
    execute::{difference, guard, poison},
};

/// How much is filled at a time. It is a multiple of the poison's size.
const FILL_BYTES: usize = 16 << 20;
/// A tensor that its device takes only whole is put together on the host, up to this size.
pub const MAX_STAGED_BYTES: usize = 256 << 20;
/// NaN as any float.
const GAP: u8 = 0xFF;

/// Whether a view is nearly all gaps. Those are then not written, so on a CPU they take no memory.
pub fn is_sparse(layout: &Layout) -> bool {
    layout.bytes() / 8 > layout.dtype.row_bytes(layout.elements())
}

/// Pieces of an input, with the hash of their bytes.
type Written = (Vec<Range<usize>>, u64);

/// A problem with hollow inputs and one output, on its device.
pub struct Placed<'a> {
    problem: &'a Problem,
    launch: Box<dyn Launch + 'a>,
    /// For each slot that cannot be reached in pieces, its bytes.
    staged: Vec<Option<Vec<u8>>>,
    written: Vec<Vec<Written>>,
}

impl<'a> Placed<'a> {
    pub(crate) fn new(backend: &'a mut dyn Backend, problem: &'a Problem) -> Result<Placed<'a>, Refusal> {
        let (mut launch, mut staged) = (backend.prepare(problem)?, Vec::new());
        let inputs = problem.inputs.iter().map(|input| (&input.name, input.layout));
        for (slot, (name, layout)) in inputs.chain([(&problem.outputs[0].name, problem.outputs[0].layout)]).enumerate()
        {
            launch.write(slot, Part::Before, &guard(slot))?;
            launch.write(slot, Part::After, &guard(slot))?;
            let len = layout.bytes();
            staged.push(match launch.pieces(slot) {
                Some(tensor) if !layout.is_contiguous() && !is_sparse(&layout) => {
                    let gaps = vec![GAP; FILL_BYTES.min(len)];
                    (0..len)
                        .step_by(FILL_BYTES)
                        .for_each(|start| tensor.write(start, &gaps[..FILL_BYTES.min(len - start)]));
                    None
                }
                Some(_) => None,
                None if len <= MAX_STAGED_BYTES => Some(vec![GAP; len]),
                None => {
                    return Err(Refusal::Skipped(format!(
                        "it needs too much memory whole, and this target takes {name} only so"
                    )));
                }
            });
        }
        Ok(Placed { problem, launch, staged, written: vec![Vec::new(); problem.inputs.len()] })
    }

    /// Fills pieces of an input. Each round must divide it in the same way.
    pub fn write(&mut self, slot: usize, pieces: Vec<Range<usize>>, bytes: &[u8]) {
        let (tensor, mut rest) = (self.launch.pieces(slot), bytes);
        for piece in &pieces {
            let own = rest.split_off(..piece.len()).expect("the bytes fill the pieces");
            match (&mut self.staged[slot], &tensor) {
                (Some(staged), _) => staged[piece.clone()].copy_from_slice(own),
                (None, tensor) => tensor.as_ref().expect("it is staged otherwise").write(piece.start, own),
            }
        }
        self.written[slot].retain(|(earlier, _)| earlier[0] != pieces[0]);
        self.written[slot].push((pieces, xxh3_64(bytes)));
    }

    /// Runs the op on what has been written.
    pub fn compute(&mut self) -> Result<(), Refusal> {
        let (output, len) = (self.problem.inputs.len(), self.problem.outputs[0].layout.bytes());
        for (slot, staged) in self.staged[..output].iter().enumerate() {
            staged.iter().try_for_each(|bytes| self.launch.write(slot, Part::Tensor, bytes))?;
        }
        if let Some(tensor) = self.launch.pieces(output) {
            let poison = poison(FILL_BYTES.min(len));
            (0..len).step_by(FILL_BYTES).for_each(|start| tensor.write(start, &poison[..FILL_BYTES.min(len - start)]));
        }
        if self.staged[output].is_none() {
            return self.launch.compute();
        }
        self.launch.write(output, Part::Tensor, &poison(len))?;
        self.launch.compute()?;
        self.staged[output] = self.launch.read(output, Part::Tensor)?;
        Ok(())
    }

    /// `None` if the device keeps the slot in a form of its own.
    fn read_from_device(&self, slot: usize, pieces: &[Range<usize>]) -> Option<Vec<u8>> {
        let (tensor, mut bytes) = (self.launch.pieces(slot)?, Vec::with_capacity(pieces.iter().map(Range::len).sum()));
        pieces.iter().all(|piece| tensor.read(piece.clone(), &mut bytes)).then_some(bytes)
    }

    /// Pieces of the output, one after another.
    pub fn read(&self, pieces: &[Range<usize>]) -> Result<Vec<u8>, Refusal> {
        let output = self.problem.inputs.len();
        let bytes = match &self.staged[output] {
            Some(staged) => Some(pieces.iter().map(|piece| &staged[piece.clone()]).collect::<Vec<_>>().concat()),
            None => self.read_from_device(output, pieces),
        };
        bytes.ok_or_else(|| Refusal::Failed("an output cannot be read back".to_owned()))
    }

    /// The bytes of an input within which it has changed.
    fn change(&mut self, slot: usize) -> Result<Option<Range<usize>>, Refusal> {
        if let Some(staged) = &self.staged[slot] {
            return Ok(self.launch.read(slot, Part::Tensor)?.and_then(|found| difference(&found, staged)));
        }
        let has_changed = |(pieces, hash): &&Written| {
            self.read_from_device(slot, pieces).is_some_and(|found| xxh3_64(&found) != *hash)
        };
        let pieces = self.written[slot].iter().filter(has_changed).flat_map(|(pieces, _)| pieces).cloned();
        Ok(pieces.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)))
    }

    pub(crate) fn damage(mut self) -> Result<Vec<Damage>, Refusal> {
        let (problem, mut damage) = (self.problem, Vec::new());
        for (slot, name) in problem.inputs.iter().map(|input| &input.name).chain([&problem.outputs[0].name]).enumerate()
        {
            let mut note = |part, changed: Option<Range<usize>>| {
                damage.extend(changed.map(|bytes| Damage { tensor: Some(name.clone()), part, bytes }));
            };
            for part in [Part::Before, Part::After] {
                note(part, self.launch.read(slot, part)?.and_then(|found| difference(&found, &guard(slot))));
            }
            if slot < problem.inputs.len() {
                note(Part::Tensor, self.change(slot)?);
            }
        }
        Ok(damage)
    }
}
