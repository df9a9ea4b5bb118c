//! Copies, by the API's own calls.

use conform_ops::copy::{Params, Path};

use super::Plan;
use crate::{
    GUARD_BYTES,
    gpu::plan::{Memory, Step},
};

pub(super) fn plan(plan: &mut Plan) {
    let bytes = plan.problem.inputs[0].layout.bytes();
    let (slot, peer) = match Params::of(&plan.problem.case).path {
        Path::From(peer) => (0, peer),
        Path::To(peer) => (1, peer),
        Path::Host => {
            // In uneven pieces, last first, as a KV cache is saved and restored.
            let cuts = [0, 1, 3, 7].map(|sevenths| GUARD_BYTES + bytes * sevenths / 7);
            let pieces = cuts.windows(2).rev().map(|cut| cut[0]..cut[1]).filter(|range| !range.is_empty());
            return plan.steps.extend(pieces.map(|range| Step::Copy { range, through_host: true }));
        }
    };
    plan.memory[slot] = Memory::Slot { bytes, peer: Some(peer) };
    plan.steps.push(Step::Copy { range: GUARD_BYTES..GUARD_BYTES + bytes, through_host: false });
}
