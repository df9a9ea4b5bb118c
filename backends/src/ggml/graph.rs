//! Builds a problem's tensors and nodes in a ggml context. Nothing here has memory yet.

use std::ffi::{CString, c_void};

use conform_ops::{DType, Layout, Problem};

use super::{
    api::{Arguments, Handle, InitParams, Tensor},
    library::Build,
};
use crate::Refusal;

/// Room in a context, which is far more than any op's graph takes.
const MAX_TENSORS: usize = 256;

/// A ggml context. Every tensor that this type gives out lives as long as it does.
pub(super) struct Graph {
    pub build: &'static Build,
    pub context: Handle,
    /// For each input, the tensor that owns its bytes.
    pub parents: Vec<Tensor>,
    /// For each input, the tensor that the op reads: the parent, or a view of it.
    pub inputs: Vec<Tensor>,
}

impl Graph {
    pub fn new(build: &'static Build, problem: &Problem) -> Result<Graph, Refusal> {
        let api = &build.api;
        // SAFETY: a null buffer asks ggml to allocate the context.
        let context = unsafe {
            let mem_size = MAX_TENSORS * (api.tensor_overhead)() + (api.graph_overhead)();
            (api.init)(InitParams { mem_size, mem_buffer: std::ptr::null_mut(), no_alloc: true })
        };
        let mut graph = Graph { build, context, parents: Vec::new(), inputs: Vec::new() };
        for input in &problem.inputs {
            let layout = &input.layout;
            let parent = graph.tensor(layout.dtype, layout.parent)?;
            let name = CString::new(input.name.as_str()).unwrap_or_default();
            // SAFETY: the tensor is live and the name is copied. Assertions print it.
            unsafe { (api.set_name)(parent, name.as_ptr()) };
            graph.inputs.push(if layout.is_contiguous() { parent } else { graph.view(parent, layout)? });
            graph.parents.push(parent);
        }
        Ok(graph)
    }

    /// A contiguous tensor.
    pub fn tensor(&self, dtype: DType, shape: [usize; 4]) -> Result<Tensor, Refusal> {
        let (id, [n0, n1, n2, n3]) = (self.build.type_id(dtype)?, shape.map(|size| size as i64));
        // SAFETY: the context and the type id are the build's. The fields read come first in any `ggml_tensor`.
        unsafe {
            let tensor = (self.build.api.new_tensor_4d)(self.context, id, n0, n1, n2, n3);
            if (*tensor).shape != [n0, n1, n2, n3] || (*tensor).strides != Layout::contiguous(dtype, shape).strides {
                return Err(Refusal::Skipped("unknown ABI: ggml_tensor has another layout in this build".to_owned()));
            }
            Ok(tensor)
        }
    }

    fn view(&self, parent: Tensor, layout: &Layout) -> Result<Tensor, Refusal> {
        let ([n0, n1, n2, n3], [_, s1, s2, s3]) = (layout.shape.map(|size| size as i64), layout.strides);
        // SAFETY: this is the constructor's signature.
        unsafe { self.node("ggml_view_4d", (parent, n0, n1, n2, n3, s1, s2, s3, layout.offset)) }
    }

    /// The same elements of a contiguous tensor in another shape.
    pub fn reshape(&self, tensor: Tensor, shape: [usize; 4]) -> Result<Tensor, Refusal> {
        let [n0, n1, n2, n3] = shape.map(|size| size as i64);
        // SAFETY: this is the constructor's signature.
        unsafe { self.node("ggml_reshape_4d", (tensor, n0, n1, n2, n3)) }
    }

    /// The shape of one of this graph's tensors.
    pub fn shape(&self, tensor: Tensor) -> [usize; 4] {
        // SAFETY: the tensor lives in this context.
        unsafe { (*tensor).shape.map(|size| size as usize) }
    }

    fn function(&self, name: &str) -> Result<*const c_void, Refusal> {
        self.build.symbol(name).ok_or_else(|| Refusal::Unsupported(format!("this build has no {name}")))
    }

    /// Calls the constructor of an op.
    ///
    /// # Safety
    /// The function must take the context and then these arguments, and return a tensor.
    pub unsafe fn node(&self, name: &str, arguments: impl Arguments) -> Result<Tensor, Refusal> {
        // SAFETY: as the caller vouches.
        Ok(unsafe { arguments.call(self.function(name)?, self.context) })
    }

    /// Asks for an f32 accumulator, through the op's own setter or the general one that is replacing it.
    pub fn require_f32(&self, node: Tensor, setter: &str) -> Result<(), Refusal> {
        const PREC_F32: i32 = 10;
        let function = self.function(setter).or_else(|_| self.function("ggml_prec_set_acc"))?;
        // SAFETY: both take a node and a precision; the newer one's result may be ignored.
        unsafe { (PREC_F32,).call::<()>(function, node.cast()) };
        Ok(())
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: the context is ours and is not used again.
        unsafe { (self.build.api.free)(self.context) }
    }
}
