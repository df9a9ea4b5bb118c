//! Reads a graph's tokens and positions from the program's own inputs, which are in the host's memory.

use std::ffi::{CStr, CString};

use crate::{
    digest,
    ggml::{self, Api, Handle, Tensor},
    wire::{Batch, DIVIDED},
};

const I32: i32 = 26;
/// Builds that have this flag pass over the nodes that lack it.
const COMPUTE: i32 = 16;

/// The values of an input of integers. `tensor` may be the scheduler's copy of it, named `DEVICE#name#0`.
unsafe fn integers(api: &Api, graph: Handle, tensor: Tensor) -> Option<Vec<i32>> {
    // SAFETY: the graph keeps its tensors alive, and only one that has memory is read.
    unsafe {
        let name = String::from_utf8(ggml::bytes((api.get_name)(tensor.as_ref().map(|_| tensor)?))).ok()?;
        let original = match name.split_once('#').and_then(|(_, rest)| rest.rsplit_once('#')) {
            Some((name, _)) => (api.graph_get_tensor)(graph, CString::new(name).ok()?.as_ptr()),
            None => tensor,
        };
        original.as_ref().filter(|input| input.op == 0 && input.dtype == I32 && !input.data.is_null())?;
        let mut values = vec![0i32; (api.nbytes)(original) / 4];
        if !values.is_empty() {
            (api.backend_tensor_get)(original, values.as_mut_ptr().cast(), 0, 4 * values.len());
        }
        Some(values)
    }
}

/// # Safety
/// The graph must be one that the program is about to compute.
pub unsafe fn describe(api: &Api, graph: Handle) -> Batch {
    // SAFETY: the graph keeps its tensors alive, and a node of these ops has two sources.
    unsafe {
        let nodes = std::slice::from_raw_parts((api.graph_nodes)(graph), (api.graph_n_nodes)(graph) as usize);
        let has_flag = nodes.iter().any(|&node| (*node).flags & COMPUTE != 0);
        let of_op = |op: &'static CStr| {
            let computed = nodes.iter().filter(move |&&node| !has_flag || (*node).flags & COMPUTE != 0);
            computed.filter(move |&&node| CStr::from_ptr((api.op_desc)(node)) == op).map(|&node| (*node).sources)
        };
        let is_weight = |tensor: Tensor| {
            let buffer = (*tensor).memory();
            !buffer.is_null() && (api.backend_buffer_get_usage)(buffer) == ggml::WEIGHTS
        };
        let indices = |sources: [Tensor; 10]| integers(api, graph, sources[1]);
        let tokens = of_op(c"GET_ROWS").find(|sources| is_weight(sources[0])).and_then(indices);
        let outputs = of_op(c"GET_ROWS").rev().filter(|sources| (*sources[0]).op != 0).find_map(indices);
        let positions = of_op(c"ROPE").next().and_then(indices);

        let (mut form, mut is_divided) = (Vec::with_capacity(64 * nodes.len()), false);
        for &node in nodes {
            for tensor in [node, (*node).sources[0], (*node).sources[1]].into_iter().filter_map(|one| one.as_ref()) {
                form.extend([tensor.op as u8, tensor.dtype as u8]);
                form.extend(tensor.shape.iter().flat_map(|&size| (size as u32).to_ne_bytes()));
                if tensor.op == 0 && !tensor.memory().is_null() {
                    let buffer = CStr::from_ptr((api.backend_buffer_name)(tensor.memory())).to_bytes();
                    is_divided |= buffer.starts_with(DIVIDED.as_bytes());
                    form.extend(buffer);
                }
            }
        }
        let [tokens, positions, outputs] = [tokens, positions, outputs].map(Option::unwrap_or_default);
        Batch { tokens, positions, outputs, form: digest::hash(&form), is_divided }
    }
}
