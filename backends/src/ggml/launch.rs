//! Places a graph and runs it: on the target alone, or through ggml's scheduler with the weights in host memory.

use std::{ptr::null_mut, rc::Rc};

use conform_ops::Problem;

use super::{
    Ggml,
    api::{Api, Handle, Tensor, status, text},
    context::{Context, MAX_TENSORS},
    gaps::Gaps,
    memory::{Memory, Placement},
    op,
    resident::Resident,
};
use crate::{Launch, Part, Pieces, Refusal};

pub(super) struct Run<'a> {
    ggml: &'a Ggml,
    api: &'static Api,
    nodes: Handle,
    /// Null unless the graph has nodes in between, which this places as it would in a model.
    allocator: Handle,
    /// Null unless the weights are offloaded.
    scheduler: Handle,
    /// Shared with the next problems if they have the same weights.
    memory: Rc<Memory>,
    /// The slots of weights that an earlier problem uploaded.
    borrowed: Vec<usize>,
    /// For each slot, its gaps if they must be finite.
    gaps: Vec<Option<Gaps>>,
    /// The latest bytes of the input that the output starts as.
    seed: Vec<u8>,
}

// In the unsafe blocks below, every tensor and handle belongs to this run, which outlives them.
impl<'a> Run<'a> {
    pub fn new(
        ggml: &'a Ggml,
        problem: &Problem,
        graph: Context,
        outputs: &[Tensor],
        resident: Option<&Resident>,
    ) -> Result<Run<'a>, Refusal> {
        let api = &graph.build.api;
        // SAFETY: see above. Only `ggml_build_forward_expand` marks nodes as wanted.
        let nodes = unsafe {
            let nodes = (api.new_graph)(graph.context);
            graph.roots.borrow().iter().chain(outputs).for_each(|&root| (api.build_forward_expand)(nodes, root));
            nodes
        };
        let borrowed =
            (0..problem.inputs.len()).filter(|&slot| resident.is_some_and(|resident| resident.holds(slot))).collect();
        let memory = Rc::new(Memory::new(graph));
        let seeded = memory.graph.seed.map(|slot| &problem.inputs[slot]);
        let gaps = problem.inputs.iter().chain(seeded).map(|input| Gaps::of(&input.layout)).collect();
        let mut run = Run {
            ggml,
            api,
            nodes,
            allocator: null_mut(),
            scheduler: null_mut(),
            memory,
            borrowed,
            gaps,
            seed: Vec::new(),
        };
        let (device, is_offloaded) = (ggml.device.buffer_type(), op::is_offloaded(problem));
        // SAFETY: the buffer type is the device's.
        if is_offloaded && unsafe { (api.backend_buft_is_host)(device) } {
            return Err(Refusal::Unsupported("nothing is offloaded to a device that works in host memory".to_owned()));
        }
        run.check_support(problem)?;

        // SAFETY: it has no preconditions.
        let host = unsafe { (api.backend_cpu_buffer_type)() };
        let for_weights = if is_offloaded { Some(host) } else { ggml.weight_layout };
        for (slot, input) in problem.inputs.iter().enumerate() {
            let placement = Placement {
                buffer_type: for_weights.filter(|_| input.is_weight).unwrap_or(device),
                is_weight: input.is_weight,
                is_quantized: input.layout.dtype.is_quantized(),
                is_repacked: input.is_weight && ggml.weight_layout.is_some(),
            };
            let tensor = run.memory.graph.parents[slot];
            match resident.filter(|resident| resident.holds(slot)) {
                Some(resident) => run.unshared().adopt(&resident.memory),
                None => _ = run.unshared().place(tensor, placement)?,
            }
        }
        for (slot, (&tensor, output)) in (problem.inputs.len()..).zip(outputs.iter().zip(&problem.outputs)) {
            // A reshaped or in-place result is a view of the tensor that holds its bytes.
            let owner = run.memory.graph.owner(tensor);
            // SAFETY: see above.
            if !run.memory.graph.mappings.contains_key(&slot) && unsafe { (api.nbytes)(owner) } != output.layout.bytes()
            {
                return Err(Refusal::Skipped(format!("unknown ABI: {} has another size in this build", output.name)));
            }
            run.unshared().place(owner, Placement::plain(device))?;
        }
        if is_offloaded { run.schedule() } else { run.place_nodes(device) }?;
        Ok(run)
    }

    pub fn memory(&self) -> Rc<Memory> {
        Rc::clone(&self.memory)
    }

    fn gaps(&self, slot: usize, part: Part) -> Option<Gaps> {
        *self.gaps.get(slot).filter(|_| part == Part::Tensor)?
    }

    fn unshared(&mut self) -> &mut Memory {
        Rc::get_mut(&mut self.memory).expect("it is shared only once it is placed")
    }

    fn nodes(&self) -> Vec<Tensor> {
        // SAFETY: the indices are below the count.
        unsafe { (0..(self.api.graph_n_nodes)(self.nodes)).map(|at| (self.api.graph_node)(self.nodes, at)).collect() }
    }

    /// The nodes that need memory and have none.
    fn unplaced(&self) -> Vec<Tensor> {
        // SAFETY: see above.
        self.nodes()
            .into_iter()
            .filter(|&node| unsafe { (*node).buffer.is_null() && self.ggml.device.build.view_of(node).0.is_null() })
            .collect()
    }

    /// Asks the device about each node as llama.cpp does: with the weights in an empty buffer of their type.
    /// Uploading a tensor that a repacked layout does not take would crash.
    fn check_support(&mut self, problem: &Problem) -> Result<(), Refusal> {
        let weights = problem.inputs.iter().zip(self.memory.graph.parents.clone()).filter(|(input, _)| input.is_weight);
        let weights: Vec<_> = weights.collect();
        let is_plain = !weights.is_empty() && weights.iter().all(|(input, _)| input.layout.is_contiguous());
        let empty = match self.ggml.weight_layout {
            Some(buffer_type) if is_plain => self.unshared().allocate(buffer_type, 0)?,
            Some(_) => return Err(Refusal::Unsupported("this layout is only for whole weight tensors".to_owned())),
            None => null_mut(),
        };
        // SAFETY: see above.
        unsafe {
            let unplaced: Vec<Tensor> =
                weights.iter().map(|&(_, tensor)| tensor).filter(|&tensor| (*tensor).buffer.is_null()).collect();
            unplaced.iter().for_each(|&tensor| (*tensor).buffer = empty);
            let takes = |&node: &Tensor| (self.api.backend_dev_supports_op)(self.ggml.device.handle, node);
            let declined = self.nodes().into_iter().find(|node| !takes(node));
            unplaced.iter().for_each(|&tensor| (*tensor).buffer = null_mut());
            let refuse =
                |node| Refusal::Unsupported(format!("the device declines this {}", text((self.api.op_desc)(node))));
            declined.map_or(Ok(()), |node| Err(refuse(node)))
        }
    }

    /// Gives the graph's views and the nodes in between their places.
    fn place_nodes(&mut self, buffer_type: Handle) -> Result<(), Refusal> {
        // SAFETY: see above. Nodes come after their sources, so a view's parent has been placed.
        unsafe {
            let Some(&between) = self.unplaced().first() else {
                let views = self.nodes().into_iter().filter(|&node| (*node).buffer.is_null());
                return views.into_iter().try_for_each(|view| status((self.api.backend_view_init)(view)));
            };
            self.allocator = (self.api.gallocr_new)(buffer_type);
            if !(self.api.gallocr_alloc_graph)(self.allocator, self.nodes) {
                return Err(out_of_memory());
            }
            // NaN, so that a node that reads what nothing wrote spoils the result.
            (self.api.backend_buffer_clear)((*between).buffer, 0xFF);
        }
        Ok(())
    }

    /// Has the scheduler copy the weights that each graph needs to the target. Left to itself it would run small
    /// batches on the CPU, and the verdict would not be the target's, so every node is pinned.
    fn schedule(&mut self) -> Result<(), Refusal> {
        let mut backends = [self.ggml.backend, self.ggml.host()?];
        // SAFETY: see above. The last backend is the CPU, as the scheduler requires; it copies the list.
        unsafe {
            self.scheduler =
                (self.api.backend_sched_new)(backends.as_mut_ptr(), null_mut(), 2, MAX_TENSORS, false, true);
            let pin = |node| (self.api.backend_sched_set_tensor_backend)(self.scheduler, node, self.ggml.backend);
            self.unplaced().into_iter().for_each(pin);
            if (self.api.backend_sched_alloc_graph)(self.scheduler, self.nodes) { Ok(()) } else { Err(out_of_memory()) }
        }
    }
}

fn out_of_memory() -> Refusal {
    Refusal::Skipped("the device has no memory for the graph".to_owned())
}

impl Launch for Run<'_> {
    fn write(&mut self, slot: usize, part: Part, bytes: &[u8]) -> Result<(), Refusal> {
        let (seed, output) = (self.memory.graph.seed.filter(|_| part == Part::Tensor), self.memory.graph.inputs.len());
        if seed == Some(slot) {
            self.seed = bytes.to_vec();
        }
        let bytes = if seed.is_some() && slot == output { &self.seed } else { bytes };
        let finite = self.gaps(slot, part).map(|gaps| gaps.to_device(bytes));
        self.memory.write(slot, part, finite.as_deref().unwrap_or(bytes));
        Ok(())
    }

    fn holds(&self, slot: usize) -> bool {
        self.borrowed.contains(&slot)
    }

    fn compute(&mut self) -> Result<(), Refusal> {
        // SAFETY: every tensor of the graph has been placed.
        status(unsafe {
            match self.scheduler.is_null() {
                true => (self.api.backend_graph_compute)(self.ggml.backend, self.nodes),
                false => (self.api.backend_sched_graph_compute)(self.scheduler, self.nodes),
            }
        })
    }

    fn read(&mut self, slot: usize, part: Part) -> Result<Option<Vec<u8>>, Refusal> {
        let mut bytes = self.memory.read(slot, part);
        if let (Some(gaps), Some(bytes)) = (self.gaps(slot, part), &mut bytes) {
            gaps.restore(bytes);
        }
        Ok(bytes)
    }

    fn pieces(&self, slot: usize) -> Option<Box<dyn Pieces + '_>> {
        let graph = &self.memory.graph;
        let is_seeded = graph.seed.is_some_and(|seed| slot == seed || slot == graph.inputs.len());
        self.memory.pieces(slot).filter(|_| !is_seeded && self.gaps(slot, Part::Tensor).is_none())
    }
}

impl Drop for Run<'_> {
    fn drop(&mut self) {
        // SAFETY: both are ours, and both functions take null.
        unsafe {
            (self.api.backend_sched_free)(self.scheduler);
            (self.api.gallocr_free)(self.allocator);
        }
    }
}
