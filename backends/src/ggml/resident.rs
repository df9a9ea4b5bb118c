//! Weights that stay on the device from one problem to the next, as they do between a model's graphs.

use std::rc::Rc;

use conform_ops::{Layout, Problem};
use xxhash_rust::xxh3::xxh3_64;

use super::{context::Context, memory::Memory, op};

/// Larger weights do not stay: every idle target would hold on to them.
const MAX_BYTES: usize = 256 << 20;

/// The slot, the layout and a hash of each of a problem's weights. Empty if they are not to stay.
#[derive(PartialEq)]
pub(super) struct Identity(Vec<(usize, Layout, u64)>);

impl Identity {
    pub fn of(problem: &Problem) -> Identity {
        let weights = || problem.inputs.iter().enumerate().filter(|(_, input)| input.is_weight);
        if op::is_offloaded(problem)
            || weights().any(|(_, input)| {
                !input.layout.is_contiguous()
                    || input.is_hollow()
                    || input.changes_in(1)
                    || input.layout.bytes() > MAX_BYTES
            })
        {
            return Identity(Vec::new());
        }
        Identity(weights().map(|(slot, input)| (slot, input.layout, xxh3_64(input.bytes(0)))).collect())
    }
}

/// The memory of the problem that uploaded some weights.
pub(super) struct Resident {
    pub identity: Identity,
    pub memory: Rc<Memory>,
}

impl Resident {
    pub fn new(identity: Identity, memory: Rc<Memory>) -> Option<Resident> {
        (!identity.0.is_empty()).then_some(Resident { identity, memory })
    }

    pub fn holds(&self, slot: usize) -> bool {
        self.identity.0.iter().any(|(own, ..)| *own == slot)
    }

    /// Has a later problem's graph read these very tensors, with whatever the backend has attached to them.
    pub fn lend(&self, graph: &mut Context) {
        for &(slot, ..) in &self.identity.0 {
            let tensor = self.memory.graph.parents[slot];
            (graph.parents[slot], graph.inputs[slot]) = (tensor, tensor);
        }
    }
}
