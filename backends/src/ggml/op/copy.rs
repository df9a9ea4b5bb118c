//! Copies. They are calls on tensors and not nodes, so this op has a launch of its own.

use conform_ops::{
    Problem,
    copy::{Params, Path},
};

use super::{Context, Outputs, Refusal, Tensor};
use crate::{
    Launch, Part, Pieces,
    ggml::{
        Ggml,
        api::Handle,
        memory::{Memory, Placement},
    },
};

const WINDOW_BYTES: usize = 256 << 20;

/// The destination, which no node writes.
pub(super) fn build(graph: &mut Context, problem: &Problem) -> Outputs {
    Ok(vec![graph.tensor(problem.outputs[0].layout.dtype, problem.outputs[0].layout.shape)?])
}

pub(in crate::ggml) struct Transfer {
    params: Params,
    /// The source and the destination, each with its backend.
    ends: [(Tensor, Handle); 2],
    bytes: usize,
    block_bytes: usize,
    memory: Memory,
}

impl Transfer {
    pub fn new(ggml: &Ggml, problem: &Problem, graph: Context, destination: Tensor) -> Result<Transfer, Refusal> {
        if ggml.weight_layout.is_some() {
            return Err(Refusal::Unsupported("this layout is only for whole weight tensors".to_owned()));
        }
        let (params, own) = (Params::of(&problem.case), (ggml.device, ggml.backend));
        let [from, to] = match params.path {
            Path::Host => [own, own],
            Path::From(peer) => [ggml.peer(peer)?, own],
            Path::To(peer) => [own, ggml.peer(peer)?],
        };
        let (source, layout, mut memory) = (graph.inputs[0], problem.inputs[0].layout, Memory::new(graph));
        memory.place(source, Placement::plain(from.0.buffer_type()))?;
        memory.place(destination, Placement::plain(to.0.buffer_type()))?;
        let ends = [(source, from.1), (destination, to.1)];
        Ok(Transfer { params, ends, bytes: layout.bytes(), block_bytes: layout.dtype.block_bytes(), memory })
    }

    /// A window at a time, so that the host does not hold a third copy of a large tensor.
    fn through_host(&self) {
        let window = WINDOW_BYTES / self.block_bytes * self.block_bytes;
        (0..self.bytes)
            .step_by(window)
            .for_each(|first| self.window_through_host(first, window.min(self.bytes - first)));
    }

    /// Down and up again in uneven pieces, last first, as a KV cache is saved and restored.
    fn window_through_host(&self, first: usize, len: usize) {
        let (api, [(source, backend), (destination, _)]) = (&self.memory.graph.build.api, self.ends);
        let cuts = [0, 1, 3, 7].map(|sevenths| len / self.block_bytes * sevenths / 7 * self.block_bytes);
        let pieces = || cuts.windows(2).rev().map(|cut| (cut[0], cut[1] - cut[0])).filter(|(_, size)| *size > 0);
        let mut host = vec![0u8; len];
        let at = host.as_mut_ptr();
        // SAFETY: each piece is within both tensors and the vector, which outlives the waits.
        unsafe {
            if self.params.is_async {
                pieces().for_each(|(start, size)| {
                    (api.backend_tensor_get_async)(backend, source, at.add(start).cast(), first + start, size)
                });
                (api.backend_synchronize)(backend);
                pieces().for_each(|(start, size)| {
                    (api.backend_tensor_set_async)(backend, destination, at.add(start).cast(), first + start, size)
                });
                (api.backend_synchronize)(backend);
            } else {
                pieces().for_each(|(start, size)| {
                    (api.backend_tensor_get)(source, at.add(start).cast(), first + start, size)
                });
                pieces().for_each(|(start, size)| {
                    (api.backend_tensor_set)(destination, at.add(start).cast(), first + start, size)
                });
            }
        }
    }
}

impl Launch for Transfer {
    fn write(&mut self, slot: usize, part: Part, bytes: &[u8]) -> Result<(), Refusal> {
        self.memory.write(slot, part, bytes);
        Ok(())
    }

    fn compute(&mut self) -> Result<(), Refusal> {
        let (api, [(source, from), (destination, to)]) = (&self.memory.graph.build.api, self.ends);
        // SAFETY: both tensors are placed and alike, each on its backend's device.
        unsafe {
            match self.params {
                Params { path: Path::Host, .. } => self.through_host(),
                Params { is_async: false, .. } => (api.backend_tensor_copy)(source, destination),
                _ => {
                    (api.backend_tensor_copy_async)(from, to, source, destination);
                    (api.backend_synchronize)(from);
                    (api.backend_synchronize)(to);
                }
            }
        }
        Ok(())
    }

    fn read(&mut self, slot: usize, part: Part) -> Result<Option<Vec<u8>>, Refusal> {
        Ok(self.memory.read(slot, part))
    }

    fn pieces(&self, slot: usize) -> Option<Box<dyn Pieces + '_>> {
        self.memory.pieces(slot)
    }
}
