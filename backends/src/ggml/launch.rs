//! Gives a graph's tensors memory between guard zones, and runs it.
//!
//! Each slot is a buffer of its own. A second tensor, the frame, covers the whole buffer: guards are written and read
//! through it, so they touch the tensor with no alignment gap for a small overrun to hide in.

use conform_ops::{DType, Problem};

use super::{
    Ggml,
    api::{ALLOC_FAILED, Api, Handle, Tensor, USAGE_WEIGHTS, text},
    graph::Graph,
};
use crate::{GUARD_BYTES, Launch, Part, Refusal};

struct Slot {
    tensor: Tensor,
    bytes: usize,
    /// `None` in a buffer type for repacked weights, which can only be written, and only whole.
    frame: Option<Tensor>,
    /// The tensor with the zero padding that ggml adds to quantized rows. Kernels rely on that, so it is left alone.
    padded_bytes: usize,
    /// Whether the backend may rewrite the tensor in place, as SYCL does on first use.
    is_private: bool,
}

pub(super) struct Run<'a> {
    ggml: &'a Ggml,
    api: &'static Api,
    nodes: Handle,
    slots: Vec<Slot>,
    buffers: Vec<Handle>,
    graph: Graph,
}

// In the unsafe blocks below, every tensor belongs to `graph`, every buffer is in `buffers`, and both outlive them.
impl<'a> Run<'a> {
    pub fn place(ggml: &'a Ggml, problem: &Problem, graph: Graph, outputs: &[Tensor]) -> Result<Run<'a>, Refusal> {
        let api = &graph.build.api;
        // SAFETY: see above. Only `ggml_build_forward_expand` marks nodes as wanted.
        let nodes = unsafe {
            let nodes = (api.new_graph)(graph.context);
            for (&tensor, output) in outputs.iter().zip(&problem.outputs) {
                if (api.nbytes)(tensor) != output.layout.bytes() {
                    return Err(Refusal::Skipped(format!(
                        "unknown ABI: {} has another size in this build",
                        output.name
                    )));
                }
                (api.set_output)(tensor);
                (api.build_forward_expand)(nodes, tensor);
            }
            nodes
        };
        let mut run = Run { ggml, api, nodes, slots: Vec::new(), buffers: Vec::new(), graph };
        run.check_support(problem)?;
        for (index, input) in problem.inputs.iter().enumerate() {
            run.place_slot(run.graph.parents[index], input.is_weight, input.layout.dtype.is_quantized())?;
        }
        for &output in outputs {
            run.place_slot(output, false, false)?;
        }
        for node in run.nodes() {
            // SAFETY: see above. Nodes come after their sources, so a view's parent has been placed.
            unsafe {
                if (*node).buffer.is_null() && !(*node).view_source.is_null() {
                    status((api.backend_view_init)(node))?;
                }
            }
        }
        Ok(run)
    }

    fn nodes(&self) -> Vec<Tensor> {
        // SAFETY: the indices are below the count.
        unsafe { (0..(self.api.graph_n_nodes)(self.nodes)).map(|at| (self.api.graph_node)(self.nodes, at)).collect() }
    }

    fn allocate(&mut self, buffer_type: Handle, bytes: usize) -> Result<Handle, Refusal> {
        // SAFETY: the buffer type is one of the device's.
        let buffer = unsafe {
            let fits = bytes <= (self.api.backend_buft_get_max_size)(buffer_type);
            if fits { (self.api.backend_buft_alloc_buffer)(buffer_type, bytes) } else { std::ptr::null_mut() }
        };
        if buffer.is_null() {
            return Err(Refusal::Skipped(format!("the device could not allocate {bytes} bytes")));
        }
        self.buffers.push(buffer);
        Ok(buffer)
    }

    /// Asks the device about each node as llama.cpp does: with the weights in an empty buffer of their type.
    /// Uploading a tensor that a repacked layout does not take would crash.
    fn check_support(&mut self, problem: &Problem) -> Result<(), Refusal> {
        let weights = problem.inputs.iter().zip(self.graph.parents.clone()).filter(|(input, _)| input.is_weight);
        let weights: Vec<_> = weights.collect();
        let is_plain = !weights.is_empty() && weights.iter().all(|(input, _)| input.layout.is_contiguous());
        let empty = match self.ggml.weight_layout {
            Some(buffer_type) if is_plain => self.allocate(buffer_type, 0)?,
            Some(_) => return Err(Refusal::Unsupported("this layout is only for whole weight tensors".to_owned())),
            None => std::ptr::null_mut(),
        };
        // SAFETY: see above.
        unsafe {
            weights.iter().for_each(|&(_, tensor)| (*tensor).buffer = empty);
            let takes = |&node: &Tensor| (self.api.backend_dev_supports_op)(self.ggml.device.handle, node);
            let declined = self.nodes().into_iter().find(|node| !takes(node));
            weights.iter().for_each(|&(_, tensor)| (*tensor).buffer = std::ptr::null_mut());
            match declined {
                Some(node) => {
                    Err(Refusal::Unsupported(format!("the device declines this {}", text((self.api.op_desc)(node)))))
                }
                None => Ok(()),
            }
        }
    }

    fn place_slot(&mut self, tensor: Tensor, is_weight: bool, is_quantized: bool) -> Result<(), Refusal> {
        let api = self.api;
        let repacked = self.ggml.weight_layout.filter(|_| is_weight);
        let buffer_type = repacked.unwrap_or_else(|| self.ggml.device.buffer_type());
        // SAFETY: see above. Both addresses are aligned and leave room for their tensors in the buffer.
        unsafe {
            let (bytes, padded_bytes) = ((api.nbytes)(tensor), (api.backend_buft_get_alloc_size)(buffer_type, tensor));
            let size = Part::After.range(padded_bytes).end.next_multiple_of(GUARD_BYTES);
            let buffer = self.allocate(buffer_type, size)?;
            if is_weight {
                (api.backend_buffer_set_usage)(buffer, USAGE_WEIGHTS);
            }
            let base = (api.backend_buffer_get_base)(buffer);
            let mut frame = None;
            if repacked.is_none() {
                let tensor = *frame.insert(self.graph.tensor(DType::F32, [size / 4, 1, 1, 1])?);
                status((api.backend_tensor_alloc)(buffer, tensor, base))?;
            }
            status((api.backend_tensor_alloc)(buffer, tensor, base.wrapping_byte_add(GUARD_BYTES)))?;
            let is_private = repacked.is_some() || (is_quantized && self.graph.build.has_extra(tensor));
            self.slots.push(Slot { tensor, bytes, frame, padded_bytes, is_private });
        }
        Ok(())
    }

    /// The tensor through which a part is reached, with the part's offset and size in it.
    fn region(&self, slot: usize, part: Part) -> Option<(Tensor, usize, usize)> {
        let slot = &self.slots[slot];
        match part {
            Part::Tensor => Some((slot.tensor, 0, slot.bytes)),
            guard => Some((slot.frame?, guard.range(slot.padded_bytes).start, GUARD_BYTES)),
        }
    }
}

fn status(code: i32) -> Result<(), Refusal> {
    match code {
        0 => Ok(()),
        ALLOC_FAILED => Err(Refusal::Skipped("the device is out of memory".to_owned())),
        code => Err(Refusal::Failed(format!("ggml returned status {code}"))),
    }
}

impl Launch for Run<'_> {
    fn write(&mut self, slot: usize, part: Part, bytes: &[u8]) -> Result<(), Refusal> {
        if let Some((tensor, offset, size)) = self.region(slot, part) {
            assert_eq!(bytes.len(), size);
            // SAFETY: the region is within the tensor, and `bytes` is as long.
            unsafe { (self.api.backend_tensor_set)(tensor, bytes.as_ptr().cast(), offset, size) };
        }
        Ok(())
    }

    fn compute(&mut self) -> Result<(), Refusal> {
        // SAFETY: every tensor of the graph has been placed.
        status(unsafe { (self.api.backend_graph_compute)(self.ggml.backend, self.nodes) })
    }

    fn read(&mut self, slot: usize, part: Part) -> Result<Option<Vec<u8>>, Refusal> {
        let region = self.region(slot, part).filter(|_| part != Part::Tensor || !self.slots[slot].is_private);
        Ok(region.map(|(tensor, offset, size)| {
            let mut bytes = vec![0; size];
            // SAFETY: the region is within the tensor, and `bytes` is as long.
            unsafe { (self.api.backend_tensor_get)(tensor, bytes.as_mut_ptr().cast(), offset, size) };
            bytes
        }))
    }
}

impl Drop for Run<'_> {
    fn drop(&mut self) {
        // SAFETY: the buffers are ours, and computing waits, so the device is done with them.
        self.buffers.iter().for_each(|&buffer| unsafe { (self.api.backend_buffer_free)(buffer) });
    }
}
